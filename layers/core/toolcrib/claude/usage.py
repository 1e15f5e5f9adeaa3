"""The tokens that model calls have used."""

from pydantic import BaseModel, ConfigDict


class Usage(BaseModel):
    model_config = ConfigDict(frozen=True)

    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    model_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + getattr(other, name) for name, value in self})

    @property
    def tokens(self) -> int:
        written = self.input_tokens + self.cache_creation_input_tokens + self.output_tokens
        return written + self.cache_read_input_tokens

    @property
    def budget_tokens(self) -> int:
        """Tokens as budgets count them: a cache read costs at most a tenth of other input."""
        return self.tokens - self.cache_read_input_tokens * 9 // 10
