"""Find the provider for a model's name."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils.module_loading import import_string

from agents.providers.base import Provider
from agents.providers.conf import ProviderSettings
from agents.providers.errors import Misconfigured

PROVIDER_CLASSES = {
    "openai": "agents.providers.openai_provider.OpenAIProvider",
    "anthropic": "agents.providers.anthropic_provider.AnthropicProvider",
    "local": "agents.providers.local.provider.LocalProvider",
    "pydantic-ai": "agents.providers.pydantic_ai_adapter.provider.PydanticAIProvider",
}
MODEL_NAME_FORMS = (
    "local, local:<GGUF path or hub name>, openai:<name>, anthropic:<name> or pydantic-ai:<vendor>:<name>"
)

_providers: dict[str, tuple[ProviderSettings, Provider]] = {}
_overrides: list[Provider] = []


def get_provider(name: str = "") -> Provider:
    """Return the provider of the model `name`, by default MATRIX_MODEL. This starts and downloads nothing."""
    if _overrides:
        return _overrides[-1]
    settings = ProviderSettings.load()
    name = name or settings.default_model
    if name not in _providers or _providers[name][0] is not settings:
        _providers[name] = settings, _create_provider(name, settings)
    return _providers[name][1]


def get_provider_chain(name: str = "") -> list[Provider]:
    """Return the provider of a model, followed by those of its `fallbacks`."""
    primary = get_provider(name)
    return list(dict.fromkeys([primary, *map(get_provider, primary.fallbacks)]))


def get_background_chain(name: str = "") -> list[Provider]:
    """Return the chain for a summary or a fact extraction, without a starter fallback, which is too small."""
    primary, *fallbacks = get_provider_chain(name)
    return [primary, *(provider for provider in fallbacks if not provider.is_starter)]


def _create_provider(name: str, settings: ProviderSettings) -> Provider:
    if not name:
        raise Misconfigured(f"No model is named. Set MATRIX_MODEL, or MODEL in the MATRIX dict, to {MODEL_NAME_FORMS}.")
    kind, _, model = name.partition(":")
    if kind not in PROVIDER_CLASSES or not (model or name == "local"):
        raise Misconfigured(f"{name!r} names no model. Use {MODEL_NAME_FORMS}.")
    provider: Provider = import_string(PROVIDER_CLASSES[kind])(name, settings)
    return provider


def prepare_providers() -> None:
    """Download and start what MATRIX_MODEL and its fallbacks need, or raise a MatrixError that says what to do."""
    for provider in get_provider_chain():
        provider.prepare()


async def close_providers() -> None:
    """Release the connections and processes of every provider created so far."""
    for _, provider in list(_providers.values()):
        await provider.close()


@contextmanager
def override_provider(provider: Provider) -> Iterator[None]:
    """Make `get_provider` return `provider` for every model name, in every thread."""
    _overrides.append(provider)
    try:
        yield
    finally:
        _overrides.remove(provider)
