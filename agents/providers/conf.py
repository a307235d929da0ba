"""The settings for models: which is the default, and each one's options and prices."""

import re
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_cache_path
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from agents.providers.pricing import TokenCounts
from conversation.conf import Settings

MILLION = 1_000_000


class Prices(BaseModel):
    """A model's prices per million tokens, in US dollars."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: NonNegativeFloat = 0
    output: NonNegativeFloat = 0
    cache_read: NonNegativeFloat | None = None  # the input price unless given
    cache_write: NonNegativeFloat | None = None

    def calculate_cost(self, counts: TokenCounts) -> float:
        """Return the cost of `counts` in US dollars."""
        return (
            counts.uncached * self.input
            + counts.output * self.output
            + counts.cache_read * (self.input if self.cache_read is None else self.cache_read)
            + counts.cache_write * (self.input if self.cache_write is None else self.cache_write)
        ) / MILLION


class ModelOptions(BaseModel):
    """One model's entry in MATRIX_MODEL_OPTIONS."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    api: Literal["responses", "chat"] | None = None
    base_url: str | None = Field(None, pattern="^https?://.", repr=False)
    api_key_env: str | None = None
    fallbacks: tuple[str, ...] = ()
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    context_tokens: PositiveInt | None = None
    output_tokens: PositiveInt | None = None
    tools: bool | None = None
    vision: bool | None = None  # whether the model takes images
    prices: Prices | None = None
    body: dict[str, Any] = {}  # more fields for every request, such as `temperature`
    threads: PositiveInt | None = None  # of a local model
    chat_template: FilePath | None = None  # Jinja, in place of a local model's own

    @field_validator("api_key_env")
    @classmethod
    def _check_variable_name(cls, name: str | None) -> str | None:
        """Refuse a key given in place of a variable's name, since error messages repeat the name."""
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of an environment variable, in capitals, and not the key itself")
        return name


class ProviderSettings(Settings):
    """The MATRIX settings that concern models."""

    standalone: bool = False
    model: str = ""
    context_tokens: PositiveInt | None = None
    output_tokens: PositiveInt | None = None
    model_silence_seconds: PositiveFloat | None = None
    model_options: dict[str, ModelOptions] = {}
    model_cache: Path = Field(default_factory=lambda: user_cache_path("matrix") / "models")

    @property
    def default_model(self) -> str:
        """The name of the default model. Only the standalone site implies `local`, since that starts a download."""
        return self.model or ("local" if self.standalone else "")

    def get_model_options(self, name: str) -> ModelOptions:
        """Return the options of the model `name`. MATRIX_CONTEXT_TOKENS applies only to the default model."""
        options = self.model_options.get(name, ModelOptions())
        if name == self.default_model and self.context_tokens:
            return options.model_copy(update={"context_tokens": self.context_tokens})
        return options
