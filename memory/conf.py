"""Settings of the memory app."""

from pathlib import Path

from platformdirs import user_cache_path
from pydantic import Field, SecretStr

from conversation.conf import Settings


class MemorySettings(Settings):
    """The `MATRIX_*` settings for embedding, search and fact extraction."""

    embedder: str = "local"
    embedder_url: str | None = None  # for an `openai:` embedder; defaults to OPENAI_BASE_URL
    embedder_key: SecretStr | None = None  # defaults to OPENAI_API_KEY
    embedder_cache: Path = user_cache_path("matrix") / "embedders"
    sketches_mb: int = Field(1024, ge=0)  # the capacity of `memory.retrieval.index_cache`
    memory_max_chars: int = Field(50_000, gt=0)
    extract_facts: bool = True
    extraction_model: str = ""  # has the format of MATRIX_MODEL, and defaults to it
