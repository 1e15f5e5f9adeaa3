"""What a document or an MCP server says of itself, cut to a size that Claude can be shown."""

import re

from pydantic import BaseModel, ConfigDict, Field

from toolcrib.catalog.values import shorten, whole_text

MAX_DESCRIPTION_CHARS = 300
MAX_INSTRUCTIONS_CHARS = 2000


class About(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    description: str = Field("", max_length=MAX_DESCRIPTION_CHARS)
    instructions: str = Field("", max_length=MAX_INSTRUCTIONS_CHARS)

    @classmethod
    def of(cls, text: str, instructions: str = "") -> "About":
        """The description is the first paragraph of the text, without Markdown's headings."""
        prose = re.sub(r"(?m)^#+ .*", "", whole_text(text)).strip()
        paragraph = " ".join(re.split(r"\n\s*\n", prose, maxsplit=1)[0].split())
        return cls(
            description=shorten(paragraph, MAX_DESCRIPTION_CHARS),
            instructions=shorten(whole_text(instructions).strip(), MAX_INSTRUCTIONS_CHARS),
        )
