"""Embeds every passage that has no vector from the configured embedder, and reports the progress."""

import logging
import time
from dataclasses import dataclass
from typing import TypedDict

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Substr

from conversation.db.connections import execute_sql
from conversation.text import clean_text
from memory import embedders
from memory.embedders import Embedder, Embedding
from memory.indexing import vectors
from memory.models import Memory, Passage

logger = logging.getLogger(__name__)

BATCH_SIZE = 256


class EmbeddingProgress(TypedDict):
    """Counts of passages."""

    embedder: str
    total: int
    embedded: int
    failed: int


@dataclass(frozen=True, slots=True)
class Progress:
    """Passage counts by embedding status."""

    embedder: str
    total: int
    waiting: int  # have no vector from `embedder`
    failed: int  # a subset of `waiting`
    last_failure: str

    def to_dict(self) -> EmbeddingProgress:
        """Return the counts as the API reports them."""
        embedded_count = self.total - self.waiting
        return {"embedder": self.embedder, "total": self.total, "embedded": embedded_count, "failed": self.failed}


def progress(principal_id: int | None = None) -> Progress:
    """Count the passages of `principal_id` by embedding status, or all passages if it is None."""
    embedder = embedders.get_embedder()
    owner_filter = Q(principal_id=principal_id) if principal_id else Q()
    pending = find_pending_passages(embedder).filter(owner_filter)
    failures = pending.exclude(failure="").values_list("failure", flat=True)
    total = Passage.objects.filter(owner_filter).count()
    embedder_name = embedder.name if embedder else "none"
    return Progress(embedder_name, total, pending.count(), failures.count(), failures.last() or "")


def is_embedded(memory: Memory) -> bool:
    """Return whether `memory` has passages, and all of them have a vector from the configured embedder."""
    embedder = embedders.get_embedder()
    return (
        bool(embedder)
        and memory.passages.exists()
        and not find_pending_passages(embedder).filter(memory=memory).exists()
    )


def find_pending_passages(embedder: Embedder | None) -> QuerySet[Passage]:
    """Return the passages whose vector is missing, or has a different model or dimension than `embedder`."""
    if embedder is None:
        return Passage.objects.none()
    # Range conditions, because a B-tree index does not support "not equal".
    mismatch = Q(embedder__lt=embedder.name) | Q(embedder__gt=embedder.name)
    if dimensions := embedder.dimensions:
        mismatch |= Q(embedder=embedder.name) & (Q(dimensions__lt=dimensions) | Q(dimensions__gt=dimensions))
    return Passage.objects.filter(mismatch)


def embed_pending_passages(after_id: int = 0, timeout_seconds: float = float("inf")) -> int | None:
    """Embed the pending passages with ids above `after_id`. Return the id to resume after on timeout, else None.

    Raises if the embedder is unavailable. A passage that it rejects is marked as failed and retried in the next run.
    """
    embedder = embedders.get_embedder()
    deadline = time.monotonic() + timeout_seconds
    while embedder and (texts_by_id := _load_pending_texts(embedder, after_id)):
        embeddings = _embed_batch(embedder, texts_by_id)
        literals_by_id = {pk: embeddings[text].literal for pk, text in texts_by_id.items() if text in embeddings}
        execute_sql(
            """
            UPDATE matrix_memory_passage p
            SET vector = new.vector::vector, dimensions = %s, embedder = %s, failure = '', written = DEFAULT
            FROM unnest(%s::bigint[], %s::text[]) AS new(id, vector) WHERE p.id = new.id
            """,
            [embedder.dimensions, embedder.name, list(literals_by_id), list(literals_by_id.values())],
        )
        after_id = max(texts_by_id)
        if time.monotonic() > deadline:
            pending_count = find_pending_passages(embedder).count()
            logger.info("%s passages remain to be embedded with %s.", pending_count, embedder.name)
            return after_id
    return None


def _load_pending_texts(embedder: Embedder, after_id: int) -> dict[int, str]:
    passage_text = Substr("memory__content", F("start") + 1, F("stop") - F("start"))
    pending = find_pending_passages(embedder).filter(pk__gt=after_id).order_by("pk")
    return dict(pending.values_list("pk", passage_text)[:BATCH_SIZE])


def _embed_batch(embedder: Embedder, texts_by_id: dict[int, str]) -> dict[str, Embedding]:
    """Return embeddings by text. After a failure, embed the remaining texts one at a time to isolate it."""
    embeddings: dict[str, Embedding] = {}
    try:
        for batch in vectors.embed_in_batches(embedder, texts_by_id.values()):
            embeddings |= batch
    except Exception:
        for passage_id, text in texts_by_id.items():
            if text not in embeddings:
                embeddings |= _embed_passage(embedder, passage_id, text)
    return embeddings


def _embed_passage(embedder: Embedder, passage_id: int, text: str) -> dict[str, Embedding]:
    try:
        return {text: embedder.embed([text])[0]}
    except Exception as error:
        logger.warning("The embedder %s failed on passage %s: %r", embedder.name, passage_id, error)
        Passage.objects.filter(pk=passage_id).update(failure=clean_text(repr(error))[:500])
    embedder.embed([vectors.PROBE_TEXT])  # raises unless the failure was specific to `text`
    return {}
