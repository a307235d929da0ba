"""Embeds text without propagating failures. A memory without a vector is still saved, and is found by keyword."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Lock

from cachetools import LRUCache

from memory import embedders
from memory.embedders import Embedder, Embedding

logger = logging.getLogger(__name__)

SLOW_FAILURE_SECONDS = 0.25  # a failure that takes longer marks the embedder as unavailable
PROBE_INTERVAL_SECONDS = 10
PROBE_TEXT = "Is the embedder there?"
MAX_QUERY_CHARS = 1000

_query_cache: LRUCache[tuple[Embedder | None, str], Embedding] = LRUCache(256)
_query_cache_lock = Lock()


def embed_query(query: str) -> Embedding | None:
    """Embed `query` with a timeout. On failure return None, so that the search uses keywords only."""
    if embedder := _get_available_embedder():
        with _suppress_failure(embedder):
            future = _submit_query(embedder, query)
            try:
                return future.result(embedder.timeout_seconds)
            finally:
                future.cancel()
    return None


async def aembed_query(query: str) -> Embedding | None:
    """Embed `query` as `embed_query` does, without blocking the event loop."""
    if embedder := _get_available_embedder():
        with _suppress_failure(embedder):
            async with asyncio.timeout(embedder.timeout_seconds):
                return await asyncio.wrap_future(_submit_query(embedder, query))
    return None


def get_cached_embedding(text: str) -> dict[str, Embedding]:
    """Return `{text: embedding}` if `text` was a recent query and the embedder is symmetric, else `{}`."""
    embedder = embedders.get_embedder()
    with _query_cache_lock:
        embedding = _query_cache.get((embedder, text))
    return {text: embedding} if embedding and embedder and embedder.symmetric else {}


def embed_texts(texts: Iterable[str]) -> dict[str, Embedding]:
    """Return embeddings by text. After a failure, return those computed so far."""
    embeddings: dict[str, Embedding] = {}
    if embedder := _get_available_embedder():
        with _suppress_failure(embedder):
            for batch in embed_in_batches(embedder, texts):
                embeddings |= batch
    return embeddings


def embed_in_batches(embedder: Embedder, texts: Iterable[str]) -> Iterator[dict[str, Embedding]]:
    """Embed `texts` on the bulk thread pool. The first failure is raised and cancels the remaining batches."""
    sorted_texts = sorted(set(texts), key=len)  # texts of equal length need no padding
    batch_size = embedder.batch_size
    batches = [sorted_texts[start : start + batch_size] for start in range(0, len(sorted_texts), batch_size)]
    return embedder.bulk_pool.map(lambda batch: dict(zip(batch, embedder.embed(batch), strict=True)), batches)


def _get_available_embedder() -> Embedder | None:
    """Return the embedder, or None from a slow failure until a background probe succeeds (a circuit breaker)."""
    embedder = embedders.get_embedder()
    if embedder is None or not embedder.next_probe_at:
        return embedder
    if embedder.next_probe_at <= time.monotonic():
        embedder.next_probe_at = time.monotonic() + PROBE_INTERVAL_SECONDS
        embedder.query_pool.submit(embedder.embed, [PROBE_TEXT], query=True)
    return None


@contextmanager
def _suppress_failure(embedder: Embedder) -> Iterator[None]:
    """Log and suppress any exception. If the failure was slow, mark `embedder` as unavailable."""
    started_at = time.monotonic()
    try:
        yield
    except Exception as error:
        if time.monotonic() - started_at > SLOW_FAILURE_SECONDS:
            embedder.next_probe_at = time.monotonic()
        logger.warning("The embedder %s failed; falling back to keyword search: %r", embedder.name, error)


def _submit_query(embedder: Embedder, query: str) -> Future[Embedding]:
    def embed_with_cache() -> Embedding:
        with _query_cache_lock:
            embedding = _query_cache.get((embedder, text))
        if embedding is None:
            [embedding] = embedder.embed([text], query=True)
            with _query_cache_lock:
                _query_cache[embedder, text] = embedding
        return embedding

    text = query[:MAX_QUERY_CHARS]
    return embedder.query_pool.submit(embed_with_cache)
