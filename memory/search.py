"""Hybrid (vector and keyword) search within a reader's scope."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice

from django.utils import timezone

from conversation.db.prepared import execute_prepared
from conversation.errors import Invalid
from conversation.text import clean_text
from memory import access, tasks
from memory.embedders import Embedding
from memory.indexing import vectors
from memory.indexing.query_features import extract_periods, is_time_question
from memory.indexing.words import extract_terms
from memory.models import Memory
from memory.schemas import MemorySchema, memory_to_dict
from memory.scopes import Reader

MAX_LIMIT = 1000
MAX_QUERY_TERMS = 48
MAX_QUERY_CHARS = 4000  # of a longer query, only the start and the end are used
CORRECTED_SCORE_FACTOR = 0.7  # multiplies the score of an episode that a fact has corrected

_COLUMNS = [field.attname for field in Memory._meta.concrete_fields]


class HitSchema(MemorySchema):
    """A memory with its search score."""

    score: float


@dataclass(frozen=True, slots=True)
class Hit:
    """A search result."""

    memory: Memory
    score: float
    span: tuple[int, int] = (0, 0)  # the offsets of the best passage in the content

    def get_excerpt(self, max_chars: int) -> str:
        """Return up to `max_chars` of the content, centred on the best passage."""
        content = self.memory.content
        start = max(0, min((sum(self.span) - max_chars) // 2, len(content) - max_chars))
        return "…" * (start > 0) + content[start : start + max_chars] + "…" * (start + max_chars < len(content))

    def to_dict(self) -> HitSchema:
        """Return the memory with its score, as routes and ops report it."""
        return {**memory_to_dict(self.memory), "score": self.score}


def search(reader: Reader, query: str, limit: int = 10, *, skip_requests: Collection[str] = ()) -> list[Hit]:
    """Return up to `limit` matches for `query`, best first, and log access to other actors' memories."""
    hits = search_without_logging(reader, query, limit, skip_requests=skip_requests)
    access.log_access(reader, "search", [hit.memory for hit in hits])
    return hits


def search_without_logging(reader: Reader, query: str, limit: int, *, skip_requests: Collection[str] = ()) -> list[Hit]:
    """Validate and embed `query`, and return its best matches. The caller is responsible for the access log."""
    query = clean_text(query).strip()
    if not query:
        raise Invalid("query: must not be empty.")
    if not 1 <= limit <= MAX_LIMIT:
        raise Invalid(f"limit: must be from 1 to {MAX_LIMIT}, got {limit}.")
    return rank_memories(reader, query, vectors.embed_query(query), limit, skip_requests=skip_requests)


def rank_memories(
    reader: Reader,
    query: str,
    embedding: Embedding | None,
    limit: int,
    *,
    skip_requests: Collection[str] = (),
    skip_turns: bool = False,
    distinct: bool = False,
) -> list[Hit]:
    """Return the best matches for `query` and its precomputed `embedding`, without writing the access log.

    `skip_requests` excludes the episodes of those requests, `skip_turns` those of all turns, and `distinct` duplicates.
    """
    import numpy as np  # deferred, like the next import, so that only processes that search load numpy

    from memory.retrieval import ranking, shortlist
    from memory.retrieval.candidates import Query

    if len(query) > MAX_QUERY_CHARS:
        query = f"{query[: MAX_QUERY_CHARS // 2]} {query[-MAX_QUERY_CHARS // 2 :]}"
    terms = list(dict.fromkeys(extract_terms(query)))
    del terms[MAX_QUERY_TERMS // 2 : -MAX_QUERY_TERMS // 2]
    time_features = extract_periods(query, timezone.now()), is_time_question(query)
    parsed_query = Query(reader, terms, embedding, limit, skip_requests, skip_turns, *time_features)
    candidates, stats = shortlist.fetch_candidates(parsed_query)
    if not candidates:
        return []
    if embedding and np.isnan(candidates.similarity).any():
        tasks.enqueue_embedding()

    scores = ranking.score_candidates(candidates, stats, parsed_query).round(6)
    order = np.lexsort((candidates.memory_ids, candidates.cards["time"], scores))[::-1]
    _, best_passage_ranks = np.unique(candidates.memory_ids[order], return_index=True)
    order = order[np.sort(best_passage_ranks)]
    max_questions = limit - limit // 3
    top_indexes = list(islice(candidates.remove_duplicates(order, max_questions), limit)) if distinct else order[:limit]
    memory_ids = candidates.memory_ids[top_indexes].tolist()
    memories = _load_memories(reader, memory_ids)
    spans = candidates.cards[["start", "stop"]][top_indexes].tolist()
    results = zip(memory_ids, scores[top_indexes].tolist(), spans, strict=True)
    hits = [Hit(memories[pk], score, span) for pk, score, span in results if pk in memories]
    return _promote_corrections(reader, hits)[:limit]


def _load_memories(reader: Reader, ids: list[int]) -> dict[int, Memory]:
    condition, params = reader.build_condition()
    # Raw SQL, because the ORM would double the latency of a small search.
    rows = execute_prepared(
        f"SELECT {', '.join(_COLUMNS)} "
        "FROM (SELECT * FROM matrix_memory_memory WHERE id = ANY(%s::bigint[]) OFFSET 0) prefiltered "
        f"WHERE state = 'current' AND {condition}",
        [ids, *params],
    )
    return {row[0]: Memory.from_db("default", _COLUMNS, row) for row in rows}


def _promote_corrections(reader: Reader, hits: list[Hit]) -> list[Hit]:
    """Give a fact the rank of any episode in `hits` that it corrects, and rank the episode below it."""
    correction_ids = [hit.memory.corrected_by_id for hit in hits if hit.memory.corrected_by_id]
    if not correction_ids:
        return hits
    corrections = _load_memories(reader, correction_ids)
    hits_by_id: dict[int, Hit] = {}
    for hit in hits:
        if fact := corrections.get(hit.memory.corrected_by_id or 0):
            hits_by_id.setdefault(fact.pk, Hit(fact, hit.score))
            hit = replace(hit, score=round(hit.score * CORRECTED_SCORE_FACTOR, 6))
        hits_by_id.setdefault(hit.memory.pk, hit)
    return sorted(hits_by_id.values(), key=lambda hit: -hit.score)
