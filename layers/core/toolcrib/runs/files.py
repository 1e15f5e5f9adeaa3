"""The files of a run: those attached to its message, and those that its tools return."""

import base64
import hashlib
import mimetypes
import re
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from toolcrib.catalog.tool import Json
from toolcrib.errors import Invalid
from toolcrib.ports import Blobs
from toolcrib.targets.content import (
    MAX_FILE_BYTES,
    MEDIA_TYPES,
    media_block,
    media_fault,
    media_type_of,
    text_block,
)
from toolcrib.targets.text import text_in

ANY_BYTES = "application/octet-stream"
_TEXT_TYPE = re.compile(r"text/.+|application/(.+[+-])?(csv|json|ndjson|sql|toml|xml|yaml)")
_WHAT_IS_TAKEN = "toolcrib takes PNG, JPEG, GIF and WebP images, PDFs, and text."
# Any bytes can be decoded somehow. Text has no zero byte, and no half of a surrogate pair.
_NOT_IN_TEXT = re.compile(r"[\x00\ud800-\udfff]")


class FileInfo(BaseModel):
    """A file as the journal and a run's events name it."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    # A digest of its bytes.
    id: str
    name: str
    media_type: str
    size_bytes: int


class File(BaseModel):
    """A file as it travels in JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str = Field(min_length=1, max_length=256)
    media_type: str = Field(min_length=1, max_length=256)
    """Such as image/png, application/pdf or text/csv."""
    data: str = Field(repr=False)
    """In base64."""

    @field_validator("data")
    @classmethod
    def _is_base64(cls, data: str) -> str:
        data = "".join(data.split())  # The `base64` command wraps its lines.
        try:
            base64.b64decode(data, validate=True)
        except ValueError:
            raise ValueError("must be base64") from None
        return data

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        """Label a file by its bytes or its name. Any other is taken for text, such as code."""
        guess = media_type_of(content) or mimetypes.guess_type(name)[0] or ""
        media_type = guess if _is_taken(guess) else "text/plain"
        return cls(name=name, media_type=media_type, data=base64.b64encode(content).decode())

    @classmethod
    def to_download(cls, file_id: str, content: bytes) -> Self:
        """The type and the name come from the bytes, so that no label makes a browser run them."""
        media_type = media_type_of(content) or ("text/plain" if _is_text(content) else ANY_BYTES)
        name = file_id + (mimetypes.guess_extension(media_type) or "")
        return cls(name=name, media_type=media_type, data=base64.b64encode(content).decode())

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.data)

    @property
    def id(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:32]

    @property
    def size_bytes(self) -> int:
        return len(self.content)

    def check(self) -> None:
        """Raise Invalid unless Claude can read this file."""
        if fault := self._fault():
            raise Invalid(f"The file {self.name!r} cannot be attached: {fault}")

    def _fault(self) -> str | None:
        content, label = self.content, self.media_type.partition(";")[0].strip().lower()
        if not content:
            return "it is empty."
        if len(content) > MAX_FILE_BYTES:
            return f"it has {len(content):,} bytes, and the limit is {MAX_FILE_BYTES:,}."
        if label in MEDIA_TYPES or media_type_of(content):
            fault = media_fault(content)
            return fault and f"{fault}. It must be a whole, unencrypted image or PDF."
        # The bytes decide, since browsers call a CSV file a spreadsheet and give code no type.
        if _is_text(content, self.media_type):
            return None
        cause = "it is not text" if _is_taken(label) else f"its type is {label!r}"
        return f"{cause}. {_WHAT_IS_TAKEN}"


class RunFiles:
    """One run's files. They lie in its thread's folder, where no stored result's id leads."""

    def __init__(self, blobs: Blobs, thread: str, run_id: str) -> None:
        self._blobs = blobs
        self._folder = f"results/{thread}/{run_id}"

    def put(self, file: File) -> FileInfo:
        info = FileInfo.model_validate(file)
        self._blobs.put(f"{self._folder}/{info.id}", file.content)
        return info

    def get(self, file_id: str) -> bytes | None:
        is_id = re.fullmatch(r"[0-9a-f]{32}", file_id)
        return self._blobs.get(f"{self._folder}/{file_id}") if is_id else None


def block_of(content: bytes, label: str) -> Json:
    """Return a file that has passed its check as a block for Claude."""
    if media_type := media_type_of(content):
        return media_block(content, media_type)
    return text_block(text_in(content, label))


def _is_taken(media_type: str) -> bool:
    return media_type in MEDIA_TYPES or bool(_TEXT_TYPE.fullmatch(media_type))


def _is_text(content: bytes, label: str = "") -> bool:
    return _NOT_IN_TEXT.search(text_in(content, label)) is None
