"""Settings are read from the `MATRIX` dict, then from `MATRIX_*` environment variables.

Each package declares its own subclass of `Settings`.
"""

from typing import Annotated, Any, Self

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import BeforeValidator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

_settings_cache: dict[type, Any] = {}


def _split_commas(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


# A list that is comma-separated when read from an environment variable.
type CommaSeparated[T] = Annotated[T, NoDecode, BeforeValidator(_split_commas)]


def get_declared_settings() -> dict[str, Any]:
    """Return the `MATRIX` dict keyed by field name. The `MATRIX_` prefix of its keys is optional."""
    return {key.removeprefix("MATRIX_").lower(): value for key, value in getattr(settings, "MATRIX", {}).items()}


class Settings(BaseSettings):
    """Base class of each package's settings."""

    model_config = SettingsConfigDict(
        env_prefix="MATRIX_", env_ignore_empty=True, extra="ignore", frozen=True, hide_input_in_errors=True
    )

    @classmethod
    def load(cls) -> Self:
        """Return the validated settings, which are cached until the `MATRIX` setting changes."""
        if cls not in _settings_cache:
            _settings_cache[cls] = cls(**get_declared_settings())
        instance: Self = _settings_cache[cls]
        return instance


@receiver(setting_changed)
def _clear_settings_cache(setting: str, **_: object) -> None:
    if setting == "MATRIX":
        _settings_cache.clear()
