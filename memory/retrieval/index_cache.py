"""The per-process cache of quantized indexes of large scopes.

An index only proposes ids, and a search loads those rows from the database, so deleted rows are never returned.
Each entry records its transaction snapshot, so rows that any process has written since are found immediately.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from cachetools import TLRUCache

from conversation.db.prepared import execute_prepared
from memory.conf import MemorySettings
from memory.retrieval.candidates import CARD_DTYPE, Query
from memory.retrieval.quantized_index import Batch, Ids, QuantizedIndex

MAX_UNINDEXED_ROWS = 100  # up to this many new rows are loaded by every search; more are added to the index
BATCH_ROWS = 250  # a batch is copied about seven times, and the allocator may retain that memory
TTL_SECONDS = 3600  # the index is then rebuilt, which drops deleted rows
ROW_OVERHEAD_BYTES = 250  # of a typical passage, excluding its vector
ENTRY_OVERHEAD_BYTES = 2000


class Partition(NamedTuple):
    """One owner's passages in a scope, for one embedder. The users of a tenant use the same shared partition."""

    principal_id: int | None
    condition: str
    params: list[Any]
    embedder: str
    dimensions: int


@dataclass(frozen=True, slots=True)
class CachedIndex:
    """The index of a partition, and the ids of the rows that are not in it yet."""

    index: QuantizedIndex
    unindexed_ids: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    snapshot: tuple[str, list[str]] | None = None  # xmax and the transactions in progress: their rows are unread
    expires_at: float = field(default_factory=lambda: time.monotonic() + TTL_SECONDS)
    is_too_large: bool = False  # cached, so that later searches do not build the index again

    @property
    def nbytes(self) -> int:
        """The estimated size once `unindexed_ids` are added to the index."""
        row_bytes = len(self.index.centroid) * 9 // 8 + ROW_OVERHEAD_BYTES
        return ENTRY_OVERHEAD_BYTES + self.index.nbytes + len(self.unindexed_ids) * row_bytes


_cache: TLRUCache[str, CachedIndex] = TLRUCache(
    MemorySettings.load().sketches_mb * 2**20,
    ttu=lambda _key, entry, _now: entry.expires_at,
    getsizeof=lambda entry: entry.nbytes,
)
_cache_lock = Lock()
_build_locks: WeakValueDictionary[str, Lock] = WeakValueDictionary()


def build_partitions(query: Query) -> list[Partition]:
    """Split the query's scope by owner. The shared partition is first, so that it has priority in the cache."""
    reader, embedding = query.reader, query.embedding
    model = (embedding.embedder, embedding.dimensions) if embedding else ("", 0)
    partitions = [Partition(None, *reader.build_owner_condition(None), *model)]
    if principal_id := reader.place.principal_id:
        condition, params = reader.build_owner_condition(principal_id)
        if query.skip_turns:  # Most passages belong to episodes, which would fill the shortlist.
            condition += " AND request_key = ''"
        partitions.append(Partition(principal_id, condition, params, *model))
    return partitions


def get_entry(partition: Partition) -> CachedIndex:
    """Return the cache entry of `partition`, or an empty one, without querying the database."""
    with _cache_lock:
        return _cache.get(repr(partition)) or CachedIndex(QuantizedIndex.create_empty(partition.dimensions))


def refresh_entries(partitions: list[Partition]) -> list[CachedIndex] | None:
    """Return an up-to-date entry for each partition, or None if the search must scan the whole scope.

    The entries must fit in the cache together, or they would keep evicting each other.
    """
    entries: list[CachedIndex] = []
    for partition in partitions:
        available_bytes = _cache.maxsize - sum(entry.nbytes for entry in entries)
        if (refreshed := _refresh_entry(partition, available_bytes)) is None:
            return None
        entries.append(refreshed)
    return entries


def _refresh_entry(partition: Partition, available_bytes: float) -> CachedIndex | None:
    if get_entry(partition).is_too_large:
        return None
    entry, has_uncommitted_writes = _load_new_ids(partition)
    needs_indexing = len(entry.unindexed_ids) > MAX_UNINDEXED_ROWS
    if has_uncommitted_writes:  # The caller's transaction may be rolled back, so nothing that it sees is cached.
        return None if needs_indexing else entry
    if needs_indexing and entry.nbytes <= available_bytes:
        entry = _index_new_rows(partition, entry)
    if entry.nbytes > available_bytes:
        _store_entry(partition, CachedIndex(QuantizedIndex.create_empty(partition.dimensions), is_too_large=True))
        return None
    return _store_entry(partition, entry)


def _index_new_rows(partition: Partition, entry: CachedIndex) -> CachedIndex:
    """Add the entry's unindexed rows to its index. Of concurrent searches, one builds it while the others wait."""
    with _cache_lock:
        build_lock = _build_locks.setdefault(repr(partition), Lock())
    with build_lock:
        if get_entry(partition).index is not entry.index:
            entry, _ = _load_new_ids(partition)
        if len(entry.unindexed_ids) <= MAX_UNINDEXED_ROWS:
            return entry
        index = entry.index.concatenate_batches(_load_batches(partition, entry.unindexed_ids))
        return _store_entry(partition, replace(entry, index=index, unindexed_ids=entry.unindexed_ids[:0]))


def _store_entry(partition: Partition, entry: CachedIndex) -> CachedIndex:
    with _cache_lock, suppress(ValueError):  # raised if the entry exceeds its estimate and the cache's capacity
        _cache.pop(repr(partition), None)  # otherwise the cache evicts enough to hold the old and the new entry
        _cache[repr(partition)] = entry
    return entry


_CURRENT_XID = "pg_current_xact_id_if_assigned()"  # the caller's transaction id; NULL until it writes
_SNAPSHOT_XMAX = "pg_snapshot_xmax(pg_current_snapshot())"  # no transaction with this id or a higher one has ended
# The upper bound is for a restored dump, whose rows have the transaction ids of another server.
_NEW_ROWS_SQL = f"""(
    SELECT * FROM matrix_memory_passage
    WHERE {{owner}} AND written BETWEEN %s::xid8 AND greatest({_SNAPSHOT_XMAX}, {_CURRENT_XID})
    UNION ALL SELECT * FROM matrix_memory_passage WHERE {{owner}} AND written = ANY(%s::xid8[]) OFFSET 0
) new_rows"""


def _load_new_ids(partition: Partition) -> tuple[CachedIndex, bool]:
    """Return the entry plus the ids written since its snapshot, and whether the caller's transaction has written."""
    entry = get_entry(partition)
    from_clause, params = "matrix_memory_passage", []
    if entry.snapshot:
        owner_condition, owner_params = (
            ("principal_id = %s", [partition.principal_id]) if partition.principal_id else ("principal_id IS NULL", [])
        )
        from_clause = _NEW_ROWS_SQL.format(owner=owner_condition)
        params = [*owner_params, entry.snapshot[0], *owner_params, entry.snapshot[1]]
    [(new_ids, xmax, in_progress_xids, has_uncommitted_writes)] = execute_prepared(
        f"""
        SELECT string_agg(int8send(id), ''), {_SNAPSHOT_XMAX}::text,
            ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))::text[], {_CURRENT_XID} IS NOT NULL
        FROM {from_clause} WHERE {partition.condition}
        """,
        [*params, *partition.params],
    )
    unindexed_ids = np.union1d(entry.unindexed_ids, np.frombuffer(new_ids, ">i8")) if new_ids else entry.unindexed_ids
    return CachedIndex(entry.index, unindexed_ids, (xmax, in_progress_xids), entry.expires_at), has_uncommitted_writes


_BATCH_SQL = """
    SELECT id, card, terms, CASE WHEN embedder = %s AND dimensions = %s THEN vector_send(vector) END
    FROM matrix_memory_passage WHERE id = ANY(%s::bigint[]) ORDER BY id
"""


def _load_batches(partition: Partition, passage_ids: Ids) -> Iterator[Batch]:
    zero_vector = bytes(4 + 4 * partition.dimensions)  # pgvector's binary format: a 4-byte header, then the floats
    for start in range(0, len(passage_ids), BATCH_ROWS):
        id_array = format_array_literal(passage_ids[start : start + BATCH_ROWS])
        if rows := execute_prepared(_BATCH_SQL, [partition.embedder, partition.dimensions, id_array]):
            ids, raw_cards, raw_terms, raw_vectors = zip(*rows, strict=True)
            floats = np.frombuffer(b"".join(vector or zero_vector for vector in raw_vectors), ">f4")
            vectors = floats.reshape(len(ids), -1)[:, 1:].astype(np.float32)
            cards = np.frombuffer(b"".join(raw_cards), CARD_DTYPE)
            terms = np.frombuffer(b"".join(raw_terms), "<i4")
            yield Batch(np.array(ids), cards["time"].copy(), vectors, terms, cards["term_count"])


def format_array_literal(ids: Ids) -> str:
    """Format `ids` as a PostgreSQL array. The driver takes longer to adapt a list than the server to find the rows."""
    return f"{{{','.join(map(str, ids.tolist()))}}}"
