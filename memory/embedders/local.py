"""An embedder that runs in-process, with fastembed."""

import os
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from conversation.errors import Unavailable
from conversation.huggingface import configure_hub_client
from memory.embedders.base import Embedder

if TYPE_CHECKING:
    from fastembed import TextEmbedding

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class LocalEmbedder(Embedder):
    """Runs a fastembed model in this process."""

    timeout_seconds = 30.0  # the first query also loads the model, possibly under CPU contention

    def __init__(self, name: str, cache_directory: Path) -> None:
        super().__init__(name)
        self.symmetric = name == DEFAULT_MODEL
        self._cache_directory = cache_directory
        self._model: TextEmbedding | None = None
        self._load_lock = Lock()

    def prepare(self) -> None:
        # With the marker file, later startups skip the load, which takes about a second and allocates memory.
        marker_file = self._cache_directory / f"{quote(self.name, safe='')}.ready"
        if not marker_file.exists():
            self._get_model()
            marker_file.touch()

    def vectors(self, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        model = self._get_model()
        return list(model.query_embed(list(texts)) if query else model.passage_embed(list(texts)))

    def _get_model(self) -> TextEmbedding:
        with self._load_lock:
            if self._model is None:
                self._model = self._load_model()
            return self._model

    def _load_model(self) -> TextEmbedding:
        os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        configure_hub_client()
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        if all(model["model"] != DEFAULT_MODEL for model in TextEmbedding.list_supported_models()):
            TextEmbedding.add_custom_model(
                DEFAULT_MODEL, PoolingType.MEAN, True, ModelSource(hf=DEFAULT_MODEL), dim=384
            )
        try:
            # With threads=1, onnxruntime runs on the calling thread and has no pool that busy-waits between calls.
            return TextEmbedding(self.name, cache_dir=str(self._cache_directory), threads=1)
        except (ValueError, OSError) as error:
            raise Unavailable(
                f"The embedder {self.name} could not be loaded: {error} "
                "Check the network, or set MATRIX_EMBEDDER to another model or to `none`."
            ) from error
