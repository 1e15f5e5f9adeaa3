"""What a chat completion asks for."""

import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.runs.files import File
from toolcrib.runs.models import Label

# Front ends send these unasked, so refusing them would shut those front ends out. None of them
# changes what an answer means. docs/chat.md lists them.
WITHOUT_EFFECT = (
    *("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed"),
    *("max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity"),
    *("parallel_tool_calls", "store", "metadata", "service_tier", "prompt_cache_key"),
)
# These are refused, unless they are empty or have the value that asks for nothing.
_ONLY_AS = {"n": 1, "modalities": ["text"]}
_OWN_TOOLS = "toolcrib runs the tools of its own catalog, so turn the front end's off"
_REFUSED = {
    "tools": _OWN_TOOLS,
    "functions": _OWN_TOOLS,
    "n": "a run has one answer",
    "modalities": "answers are text",
    "stop": "a run goes on to its answer's end",
    "logprobs": "Claude gives no probabilities",
    "top_logprobs": "Claude gives no probabilities",
    "logit_bias": "Claude takes no biases",
}
_DATA_URL = re.compile(r"data:([^,]+);base64,(.*)", re.DOTALL)


class _Url(BaseModel):
    url: str


class _File(BaseModel):
    file_data: str
    filename: str = "file"


class Part(BaseModel):
    type: Literal["text", "image_url", "file"]
    text: str | None = None
    image_url: _Url | None = None
    file: _File | None = None

    @model_validator(mode="after")
    def _has_its_content(self) -> Self:
        if getattr(self, self.type) is None:
            raise ValueError(f"a part of the type {self.type} needs the field {self.type}")
        return self

    def attachment(self) -> File:
        url = self.file.file_data if self.file else self.image_url.url if self.image_url else ""
        if (found := _DATA_URL.fullmatch(url)) is None:
            raise Invalid("An image or file must be a base64 `data:` URL. toolcrib fetches none.")
        name = self.file.filename if self.file else "image"
        return File(name=name, media_type=found[1], data=found[2])


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part] = []
    name: Label | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_parts(cls, message: Any) -> Any:
        if isinstance(message, dict) and isinstance(text := message.get("content") or "", str):
            return message | {"content": [{"type": "text", "text": text}]}
        return message

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.content if part.text).strip()

    @property
    def files(self) -> list[Part]:
        return [part for part in self.content if part.type != "text"]


class _NamedSchema(BaseModel):
    value: Json = Field(alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self


class _StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: Label
    messages: list[Message]
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    user: Label | None = None
    safety_identifier: Label | None = None
    tool_choice: Literal["auto", "none"] = "auto"
    response_format: _Format = _Format()

    @model_validator(mode="before")
    @classmethod
    def _only_what_is_honoured(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        for name, why in _REFUSED.items():
            if body.get(name) and body[name] != _ONLY_AS.get(name):
                raise ValueError(f"`{name}` is not supported: {why}.")
        unread = {*WITHOUT_EFFECT, *_REFUSED}
        return {name: v for name, v in body.items() if name not in unread and v is not None}

    @model_validator(mode="after")
    def _ends_with_the_user(self) -> Self:
        if not self.new:
            raise ValueError("`messages` must end with a user's message.")
        if any(message.files and message.role != "user" for message in self.messages):
            raise ValueError("Only a user's message may have images or files.")
        return self

    @property
    def instructions(self) -> str:
        return "\n\n".join(m.text for m in self.messages if m.role in ("system", "developer"))

    @property
    def said(self) -> list[Message]:
        return [message for message in self.messages if message.role in ("user", "assistant")]

    @property
    def history(self) -> list[Message]:
        """The messages up to the assistant's last."""
        said = self.said
        while said and said[-1].role == "user":
            said.pop()
        return said

    @property
    def new(self) -> list[Message]:
        return self.said[len(self.history) :]

    @property
    def output_schema(self) -> Json | None:
        if named := self.response_format.json_schema:
            return named.value
        return {"type": "object"} if self.response_format.type == "json_object" else None
