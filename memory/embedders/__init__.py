"""Builds the embedder that MATRIX_EMBEDDER selects."""

from functools import lru_cache

from django.utils.module_loading import import_string

from memory.conf import MemorySettings
from memory.embedders.base import Embedder, Embedding
from memory.embedders.local import DEFAULT_MODEL, LocalEmbedder
from memory.embedders.remote import RemoteEmbedder

__all__ = ["Embedder", "Embedding", "get_embedder", "prepare_embedder"]


def get_embedder() -> Embedder | None:
    """Return the configured embedder, or None if search uses keywords only."""
    return _build_embedder(MemorySettings.load())


def prepare_embedder() -> None:
    """Prepare the configured embedder, downloading its model if necessary. Raises `MatrixError` on failure."""
    if embedder := get_embedder():
        embedder.prepare()


@lru_cache(maxsize=1)
def _build_embedder(settings: MemorySettings) -> Embedder | None:
    name = settings.embedder
    match name.partition(":"):
        case ("none", "", ""):
            return None
        case ("openai", ":", _):
            api_key = settings.embedder_key
            return RemoteEmbedder(name, settings.embedder_url, api_key.get_secret_value() if api_key else None)
        case ("python", ":", dotted_path):
            custom_embedder: Embedder = import_string(dotted_path)(name)
            return custom_embedder
        case ("local", _, model):
            return LocalEmbedder(model or DEFAULT_MODEL, settings.embedder_cache)
    return LocalEmbedder(name, settings.embedder_cache)
