"""A provider whose limits and prices come from the operator's options, then the catalog, then defaults."""

from functools import cached_property

from agents.providers.base import Provider, ProviderError, SchemaAdapter
from agents.providers.catalog import CatalogEntry
from agents.providers.conf import Prices, ProviderSettings
from agents.providers.families import needs_reasoning_budget
from agents.providers.pricing import PriceList
from agents.providers.tool_schemas import (
    adapt_schema,
    adapt_schema_for_anthropic,
    adapt_schema_for_gemini,
    adapt_schema_for_llama_cpp,
)
from agents.providers.workarounds import RequestAdjuster

OUTPUT_TOKENS = 8192
REASONING_OUTPUT_TOKENS = 32_000


class ConfiguredProvider(Provider):
    """Base class for providers that are built from a model name and the settings."""

    default_context_tokens = 128_000
    default_silence_seconds: float = 120

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        self.name = name
        self.settings = settings
        self.options = settings.get_model_options(name)
        self.model: str = self.options.body.get("model") or name.partition(":")[2]
        self.request_adjuster = RequestAdjuster(name)
        self.fallbacks = self.options.fallbacks
        self.uses_tools = not self.is_starter if self.options.tools is None else self.options.tools
        self.silence_seconds = settings.model_silence_seconds or self.default_silence_seconds

    # The catalog is slow to import, so a command that calls no model must not read these.

    @cached_property
    def catalog_entry(self) -> CatalogEntry | None:
        """The cached result of `find_catalog_entry`."""
        return self.find_catalog_entry()

    @cached_property
    def context_tokens(self) -> int:  # type: ignore[override]
        """The size of the context window."""
        catalog_tokens = self.catalog_entry and self.catalog_entry.context_tokens
        return self.options.context_tokens or catalog_tokens or self.default_context_tokens

    @cached_property
    def output_tokens(self) -> int:  # type: ignore[override]
        """The output limit of one reply: at most a quarter of the window, unless the model's options set it."""
        default = REASONING_OUTPUT_TOKENS if needs_reasoning_budget(self.model) else OUTPUT_TOKENS
        return self.options.output_tokens or min(self.settings.output_tokens or default, self.context_tokens // 4)

    @cached_property
    def prices(self) -> PriceList:  # type: ignore[override]
        """The model's prices, which are zero if unknown."""
        return self.options.prices or self.catalog_entry or Prices()

    def find_catalog_entry(self) -> CatalogEntry | None:
        """Return this model's entry in the catalog, if it has one."""
        return None

    def get_schema_adapter(self) -> SchemaAdapter:
        if self.is_local:
            return adapt_schema_for_llama_cpp
        if "claude" in self.model:
            return adapt_schema_for_anthropic
        return adapt_schema_for_gemini if "gemini" in self.model else adapt_schema

    def build_timeout_error(self) -> ProviderError:
        """Return the error for a server that sent nothing for `silence_seconds`."""
        return ProviderError(
            f"The model sent nothing for {self.silence_seconds:g} seconds."
            " Try again, or raise MATRIX_MODEL_SILENCE_SECONDS.",
            code="model_timeout",
        )
