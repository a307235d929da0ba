"""The embedder interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import msgspec

from conversation.errors import Unavailable


@dataclass(frozen=True, slots=True)
class Embedding:
    """A unit vector, and the name of the embedder that produced it."""

    embedder: str
    dimensions: int
    literal: str  # in pgvector's text format


class Embedder(ABC):
    """Converts text to vectors. To use a subclass, set MATRIX_EMBEDDER to `python:dotted.path`."""

    symmetric = True  # a text has the same vector as a query and as a memory
    timeout_seconds = 2.0  # for embedding a search query
    batch_size = 32
    query_threads = 2
    bulk_threads = min(4, os.cpu_count() or 1)

    def __init__(self, name: str) -> None:
        self.name = name
        self.dimensions = 0  # set by the first call of `embed`
        self.next_probe_at = 0.0  # non-zero while marked unavailable; see memory.indexing.vectors
        # Two pools, so that a turn's query never queues behind a bulk save.
        self.query_pool = ThreadPoolExecutor(self.query_threads, "matrix-embed-query")
        self.bulk_pool = ThreadPoolExecutor(self.bulk_threads, "matrix-embed-bulk")

    def prepare(self) -> None:  # noqa: B027
        """Perform slow initialization, such as a model download, before the first call."""

    @abstractmethod
    def vectors(self, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        """Return one vector per text. `query` is True for search queries. Called from several threads."""

    def embed(self, texts: Sequence[str], *, query: bool = False) -> list[Embedding]:
        """Return validated vectors of unit length, so that their inner product is their cosine similarity."""
        import numpy as np

        matrix = np.asarray(self.vectors(texts, query=query), dtype=np.float64)
        norms = np.linalg.norm(matrix, axis=1, keepdims=True)
        if len(matrix) != len(texts) or not (np.isfinite(norms).all() and norms.all()):
            raise Unavailable(f"The embedder {self.name} returned missing, zero or non-finite vectors.")
        self.dimensions, self.next_probe_at = matrix.shape[1], 0
        return [
            Embedding(self.name, self.dimensions, msgspec.json.encode(vector).decode())
            for vector in (matrix / norms).round(6).tolist()
        ]
