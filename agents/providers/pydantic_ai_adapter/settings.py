"""Convert a model's options to pydantic-ai's model settings."""

import sys
from collections.abc import Collection
from typing import Any, cast

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from agents.providers.base import ModelInput
from agents.providers.configured import ConfiguredProvider
from agents.providers.errors import Misconfigured

# The names under which a server refuses prompt caching, or readable reasoning.
CACHE_FEATURES = frozenset({"cache_control", "cachepoint", "prompt_cache"})
SUMMARY_FEATURES = frozenset({"reasoning.summary", "display", "include_thoughts"})
OPTIONAL_FEATURES = CACHE_FEATURES | SUMMARY_FEATURES


class SettingsBuilder:
    """Builds each request's settings. Its constructor raises Misconfigured for an option that `model` would ignore."""

    def __init__(self, provider: ConfiguredProvider, model: Model) -> None:
        self._provider = provider
        self._model = model
        self._supported_names = _list_setting_names(model) - model.unsupported_settings
        self._operator_settings = self._convert_reasoning_effort() | self._convert_body()

    def build_settings(self, model_input: ModelInput, disabled_features: Collection[str]) -> ModelSettings:
        """Return the settings of one request. The operator's `body` overrides the others."""
        provider = self._provider
        settings: dict[str, Any] = {
            "max_tokens": model_input.max_tokens or provider.output_tokens,
            "timeout": provider.silence_seconds,
            "framing_announcement": "never",  # it would change the system prompt in mid-conversation
            "openai_store": False,
        }
        if provider.fallbacks:
            settings["max_retries"] = 0
        if SUMMARY_FEATURES.isdisjoint(disabled_features) and provider.options.reasoning_effort != "none":
            settings["thinking_summary"] = True  # hidden reasoning produces no event, and so counts as silence
        if model_input.cache_key and CACHE_FEATURES.isdisjoint(disabled_features):
            settings["cache"] = True
            if self._model.system == "openai":
                settings["openai_prompt_cache_key"] = model_input.cache_key
        supported = {name: value for name, value in settings.items() if name in self._supported_names}
        return cast("ModelSettings", supported | self._operator_settings)

    def _convert_reasoning_effort(self) -> dict[str, Any]:
        effort, profile = self._provider.options.reasoning_effort, self._model.profile
        if effort in (None, "none"):
            return {"thinking": False} if effort else {}
        if "thinking" not in self._supported_names or not profile.get("supports_thinking"):
            raise Misconfigured(
                f'pydantic-ai cannot set "reasoning_effort" for {self._provider.name}.'
                ' Remove it from MATRIX_MODEL_OPTIONS, or give the vendor\'s own setting in "body".'
            )
        return {"thinking": effort}

    def _convert_body(self) -> dict[str, Any]:
        """Return the keys of `body` that are pydantic-ai's settings as such, and the others as `extra_body`."""
        body = {name: value for name, value in self._provider.options.body.items() if name != "model"}
        setting_names = self._supported_names - {"thinking"}  # in a body, that is the vendors' field
        settings = {name: value for name, value in body.items() if name in setting_names}
        if extra_body := {name: value for name, value in body.items() if name not in setting_names}:
            if "extra_body" not in self._supported_names:
                raise Misconfigured(
                    f'{self._provider.name} cannot send {", ".join(extra_body)} from "body".'
                    f" Use the settings that pydantic-ai documents for {type(self._model).__name__}."
                )
            settings["extra_body"] = settings.get("extra_body", {}) | extra_body
        return settings


def _list_setting_names(model: Model) -> set[str]:
    """Return the unified settings' names and the vendor's own, which a TypedDict in the model's module declares."""
    names = set(ModelSettings.__annotations__)
    for model_class in type(model).__mro__:
        for name, value in vars(sys.modules[model_class.__module__]).items():
            if name.endswith("ModelSettings"):
                names.update(getattr(value, "__optional_keys__", ()))
    return names
