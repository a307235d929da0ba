"""Selects the candidates to rank: every passage of a small scope, or a shortlist from the indexes of a large one."""

from collections.abc import Sequence

import msgspec
import numpy as np

from memory.indexing.query_features import DAY
from memory.retrieval import index_cache
from memory.retrieval.candidates import Candidates, CorpusStats, Query, load_candidates
from memory.retrieval.index_cache import CachedIndex, format_array_literal
from memory.retrieval.quantized_index import QuantizedIndex, Vector
from memory.retrieval.ranking import compute_idf

MAX_FULL_SCAN_ROWS = 1000  # a scope with up to this many passages is loaded in full
SHORTLIST_SIZE = 50  # of each list: by vector, by keyword, and within the periods that the query mentions
SEED_COUNT = 20  # the session neighbours of this many top passages of each list are loaded too
EXPANSION_FACTORS = (1, 4, 16, 64)

_SHORTLIST_CONDITION = """
    id = ANY(%s::bigint[] || ARRAY(
        SELECT neighbour.id FROM matrix_memory_passage seed, LATERAL (
            (SELECT id FROM matrix_memory_passage WHERE session_id = seed.session_id AND memory_id < seed.memory_id
             ORDER BY memory_id DESC LIMIT 2)
            UNION ALL
            (SELECT id FROM matrix_memory_passage WHERE session_id = seed.session_id AND memory_id > seed.memory_id
             ORDER BY memory_id LIMIT 2)
        ) neighbour WHERE seed.id = ANY(%s::bigint[])
    ))
"""


def fetch_candidates(query: Query) -> tuple[Candidates, CorpusStats | None]:
    """Return the candidates for `query`, with the scope's statistics if they are only a subset of it."""
    partitions = index_cache.build_partitions(query)
    is_large = sum(len(index_cache.get_entry(partition).index) for partition in partitions) > MAX_FULL_SCAN_ROWS
    if not is_large:
        candidates = load_candidates(query, max_rows=MAX_FULL_SCAN_ROWS + 1)
        if len(candidates) <= MAX_FULL_SCAN_ROWS:
            return candidates, None
    if (entries := index_cache.refresh_entries(partitions)) and (shortlist := _load_shortlist(query, entries)):
        return shortlist
    return load_candidates(query), None


def _load_shortlist(query: Query, entries: list[CachedIndex]) -> tuple[Candidates, CorpusStats] | None:
    """Load the passages that the indexes rank highest, or return None if a full scan is needed.

    Shortlisted rows may be deleted, out of scope or duplicates. The lists are then expanded, to fill `query.limit`.
    """
    indexes = [entry.index for entry in entries if entry.index]
    if not indexes:
        return None
    vector = np.array(msgspec.json.decode(query.embedding.literal) if query.embedding else [], np.float32)
    stats, min_distinct = _compute_corpus_stats(indexes, query.terms, vector), max(SHORTLIST_SIZE // 2, query.limit)
    weights = compute_idf(stats.passage_count, np.array([stats.document_frequency[term] for term in query.terms]))
    periods = [((start - DAY).timestamp(), (end + DAY).timestamp()) for start, end in query.periods]
    for factor in EXPANSION_FACTORS:
        count = 2 * min_distinct * factor
        id_lists = [index.find_nearest(vector, count) for index in indexes]
        id_lists += [index.find_by_terms(query.terms, weights, count) for index in indexes]
        id_lists += [index.find_nearest(vector, count, periods) for index in indexes if periods]
        passage_ids = np.concatenate([*id_lists, *(entry.unindexed_ids for entry in entries)])
        seed_ids = np.concatenate([ids[:SEED_COUNT] for ids in id_lists])
        params = [format_array_literal(passage_ids), format_array_literal(seed_ids)]
        candidates = load_candidates(query, (_SHORTLIST_CONDITION, params))
        if all(len(ids) < count or candidates.count_distinct_texts(ids) >= min_distinct for ids in id_lists):
            return candidates, stats
    return None


def _compute_corpus_stats(indexes: list[QuantizedIndex], terms: Sequence[int], vector: Vector) -> CorpusStats:
    passage_count = sum(map(len, indexes))
    frequencies = np.sum([index.get_document_frequencies(terms) for index in indexes], axis=0)
    centroid = np.average([index.centroid for index in indexes], axis=0, weights=list(map(len, indexes)))
    return CorpusStats(
        passage_count,
        mean_length=sum(index.total_term_count for index in indexes) / passage_count,
        mean_similarity=float(centroid @ vector),
        document_frequency=dict(zip(terms, frequencies.tolist(), strict=True)),
    )
