"""Search through a quantized index. A stale index must never affect the results."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
from cachetools import TLRUCache
from django.db import connection, transaction
from hypothesis import given
from hypothesis import strategies as st

from conversation.db.connections import call_and_release_connection, execute_sql
from memory import embedders, embedding, episodes, revising, search, store
from memory.models import Memory
from memory.retrieval import candidates, index_cache, quantized_index, shortlist
from memory.retrieval.quantized_index import Batch, QuantizedIndex
from memory.scopes import MemoryLocation, Reader
from tests.memory.support import (
    SmallerEmbedder,
    build_location,
    get_or_create_session,
    save_contents,
    search_contents,
    use_embedder,
)

SCOPE_SIZE = 400


def build_notes(count=SCOPE_SIZE):
    return [f"topic{n % 37} subject{n % 11} item {n}" for n in range(count)]


@pytest.fixture
def large_scopes(monkeypatch, location, outsider):
    monkeypatch.setattr(shortlist, "MAX_FULL_SCAN_ROWS", 200)
    for owner_location in (location, build_location(outsider)):
        save_contents(owner_location, build_notes())
        assert count_candidates(owner_location, "topic5") < 200


def count_candidates(owner_location, query):
    vector = embedders.get_embedder().embed([query])[0]
    return len(shortlist.fetch_candidates(candidates.Query(Reader(owner_location), [], vector, 10))[0])


def get_index_sizes():
    return sorted(len(entry.index) for entry in index_cache._cache.values() if entry.index)


def set_cache_capacity(monkeypatch, size):
    monkeypatch.setattr(index_cache, "_cache", TLRUCache(size, lambda *_: float("inf"), getsizeof=lambda k: k.nbytes))


@pytest.fixture
def built_index_sizes(monkeypatch):
    """The size of each index that is built from now on."""
    sizes, concatenate_batches = [], QuantizedIndex.concatenate_batches

    def concatenate_and_record(self, batches):
        sizes.append(len(larger := concatenate_batches(self, batches)))
        return larger

    monkeypatch.setattr(QuantizedIndex, "concatenate_batches", concatenate_and_record)
    return sizes


@pytest.fixture
def run_on_other_connection():
    """A function that runs a callable on a second database connection."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda function, *args: thread.submit(function, *args).result()
        thread.submit(lambda: connection.close()).result()


@pytest.mark.usefixtures("large_scopes")
class TestIndexedSearch:
    def test_the_best_matches_are_those_of_the_whole_scope(self, location, monkeypatch):
        queries = ["topic5 subject5 item 5", "399", "subject3 topic30", "nothing of the kind"]
        indexed_results = [search_contents(location, query, 3) for query in queries]
        monkeypatch.setattr(shortlist, "MAX_FULL_SCAN_ROWS", SCOPE_SIZE)
        assert indexed_results == [search_contents(location, query, 3) for query in queries]

    def test_a_search_fills_its_limit_from_its_scope_only(self, owner, location):
        save_contents(build_location(owner, "small"), [f"far away {n}" for n in range(12)])
        assert len(search_contents(build_location(owner, "small"), "topic5")) == 10
        for limit in (10, 150, 1000):
            hits = search.search(Reader(location), "topic5", limit)
            assert len(hits) == min(limit, SCOPE_SIZE)
            assert {(hit.memory.principal_id, hit.memory.mount) for hit in hits} == {(owner.pk, "assistant")}

    def test_new_edited_and_forgotten_memories_count_at_once(self, location):
        new = store.save(location, "a zebra")
        assert search_contents(location, "zebra")[0] == "a zebra"
        revising.edit(new, "an okapi")
        assert search_contents(location, "okapi")[0] == "an okapi"
        revising.forget(new)
        assert not {"a zebra", "an okapi"} & set(search_contents(location, "zebra okapi"))

    def test_many_new_memories_are_added_to_the_index(self, location):
        save_contents(location, [f"zebra {n}" for n in range(150)])
        assert search_contents(location, "zebra 77")[0] == "zebra 77"
        assert get_index_sizes() == [SCOPE_SIZE, SCOPE_SIZE + 150]

    def test_a_slow_transaction_is_not_skipped(self, owner, location, run_on_other_connection):
        slow = transaction.atomic()
        run_on_other_connection(slow.__enter__)
        run_on_other_connection(
            episodes.save_episode, build_location(owner, session=get_or_create_session(owner)), "a zebra", "r"
        )
        store.save(location, "an okapi")
        assert "a zebra" not in search_contents(location, "zebra")
        run_on_other_connection(slow.__exit__, None, None, None)
        assert search_contents(location, "zebra")[0] == "a zebra"

    def test_a_transaction_finds_its_own_writes(self, location, outsider, run_on_other_connection):
        with transaction.atomic():
            store.save(location, "a zebra")
            run_on_other_connection(store.save, build_location(outsider), "a later transaction ends first")
            assert search_contents(location, "zebra")[0] == "a zebra"
            store.save(location, "an okapi")
            assert search_contents(location, "okapi")[0] == "an okapi"

    def test_what_a_failed_transaction_deleted_is_found_again(self, location):
        zebra = store.save(location, "a zebra")
        index_cache._cache.clear()
        with transaction.atomic():
            revising.forget(zebra)
            assert "a zebra" not in search_contents(location, "zebra")
            transaction.set_rollback(True)
        assert search_contents(location, "zebra")[0] == "a zebra"

    def test_a_transactions_writes_are_indexed_once(self, location):
        with transaction.atomic():
            save_contents(location, [f"zebra {n}" for n in range(150)])
            assert [search_contents(location, "zebra 77")[0] for _ in range(2)] == ["zebra 77"] * 2
        assert search_contents(location, "zebra 77")[0] == "zebra 77"
        assert get_index_sizes() == [SCOPE_SIZE, SCOPE_SIZE + 150]

    def test_concurrent_searches_build_the_index_once(self, location, built_index_sizes):
        index_cache._cache.clear()
        with ThreadPoolExecutor(4) as threads:
            results = list(
                threads.map(lambda _: call_and_release_connection(search_contents, location, "399")[0], range(4))
            )
        assert (results, built_index_sizes) == ([build_notes()[399]] * 4, [SCOPE_SIZE])

    def test_a_restored_dump_is_read_once(self, location):
        execute_sql("UPDATE matrix_memory_passage SET written = '99999999999'")
        index_cache._cache.clear()
        assert [search_contents(location, "399")[0] for _ in range(2)] == [build_notes()[399]] * 2
        assert get_index_sizes() == [SCOPE_SIZE]

    @pytest.mark.parametrize("reason", ["deleted", "hidden", "repeated"])
    def test_the_shortlist_expands_past_unusable_rows(self, owner, location, reason):
        store.save(location, "a zebra and a longer story about it")
        session_location = build_location(owner, session=get_or_create_session(owner))
        drafts = [
            store.Draft(
                session_location, "zebra" if reason == "repeated" else f"zebra {n}", external_id=str(n), level=level
            )
            for level in ["session" if reason == "hidden" else "actor"]
            for n in range(150)
        ]
        store.save_many(drafts)
        search_contents(location, "zebra")
        if reason == "deleted":
            Memory.objects.filter(session=session_location.session_id).delete()
        hits = search.rank_memories(
            Reader(location), "zebra", embedders.get_embedder().embed(["zebra"])[0], 10, distinct=True
        )
        assert len(hits) == 10
        assert "a zebra and a longer story about it" in [hit.memory.content for hit in hits[:2]]

    def test_a_search_for_facts_is_not_crowded_out_by_turns(self, owner, location, monkeypatch):
        session_location = build_location(owner, session=get_or_create_session(owner))
        for n in range(120):
            episodes.save_episode(session_location, f"zebra {n}", f"request {n}")
        embedding.embed_pending_passages()
        index_cache._cache.clear()
        monkeypatch.setattr(shortlist, "EXPANSION_FACTORS", (1,))
        query = candidates.Query(
            Reader(location), [], embedders.get_embedder().embed(["zebra"])[0], 10, skip_turns=True
        )
        assert 10 <= len(shortlist.fetch_candidates(query)[0]) < 200

    def test_a_rare_word_is_found_without_a_vector(self, location):
        embedders.get_embedder().fail_on = ""
        results = search_contents(location, "399")
        assert (results[0], len(results)) == ("topic29 subject3 item 399", 10)
        assert len(search_contents(location, "unheard")) == 10

    def test_a_new_embedders_vectors_are_used_once_written(self, location, settings):
        use_embedder(settings, SmallerEmbedder)
        assert search_contents(location, "399")[0] == build_notes()[399]
        embedding.embed_pending_passages()
        vector = embedders.get_embedder().embed([build_notes()[7]])[0]
        assert search.rank_memories(Reader(location), "unheard", vector, 1)[0].memory.content == build_notes()[7]

    def test_a_named_day_is_found_without_a_word_in_common(self, location):
        store.save(location, "a zebra", created_at=datetime(2021, 3, 4, 12, tzinfo=UTC))
        index_cache._cache.clear()
        vector = embedders.get_embedder().embed(["topic5"])[0]
        assert "a zebra" in [
            hit.memory.content for hit in search.rank_memories(Reader(location), "4 March 2021", vector, 10)
        ]

    def test_sessions_share_an_index_and_users_share_the_shared_partition(self, owner, outsider):
        save_contents(MemoryLocation(None, "", "assistant", "assistant"), [f"policy {n}" for n in range(300)])
        for principal in (owner, outsider):
            for key in "ab":
                assert (
                    search_contents(
                        build_location(principal, session=get_or_create_session(principal, key)), "policy 123"
                    )[0]
                    == "policy 123"
                )
        assert get_index_sizes() == [300, SCOPE_SIZE, SCOPE_SIZE]

    def test_a_scope_that_exceeds_the_cache_is_scanned_in_full(self, location, monkeypatch):
        set_cache_capacity(monkeypatch, 50_000)
        assert count_candidates(location, "topic5") == SCOPE_SIZE

    @pytest.mark.parametrize(("shared", "capacity_bytes"), [(0, 120_000), (300, 250_000)])
    def test_an_oversized_index_is_not_rebuilt(self, owner, monkeypatch, built_index_sizes, shared, capacity_bytes):
        wordy = [" ".join(f"w{n}x{word}" for word in range(50)) for n in range(300)]
        save_contents(build_location(owner, "wordy"), wordy)
        save_contents(MemoryLocation(None, "", "wordy", "wordy"), wordy[:shared])
        set_cache_capacity(monkeypatch, capacity_bytes)
        assert [search_contents(build_location(owner, "wordy"), "w7x7")[0] for _ in range(3)] == [wordy[7]] * 3
        assert sum(built_index_sizes) <= 300 + shared


def build_index(vectors, terms, split_index):
    def build_batch(rows):
        hashes = np.array([term for row in rows for term in terms[row]], np.int32)
        return Batch(
            np.array(rows), np.zeros(len(rows)), vectors[rows], hashes, np.array([len(terms[r]) for r in rows])
        )

    rows = list(range(len(vectors)))
    return (
        QuantizedIndex.create_empty(vectors.shape[1])
        .concatenate_batches([build_batch(rows[:split_index])])
        .concatenate_batches([build_batch(rows[split_index:])])
    )


TERMS = st.lists(st.sampled_from([0, 1, 2, 2**31 - 1]), max_size=5)


@given(st.lists(TERMS, min_size=2, max_size=30), TERMS.map(set).map(list), st.data())
def test_the_inverted_index_is_exact(terms, query_terms, data):
    index = build_index(np.zeros((len(terms), 0), np.float32), terms, data.draw(st.integers(1, len(terms) - 1)))
    assert index.get_document_frequencies(query_terms).tolist() == [
        sum(term in row_terms for row_terms in terms) for term in query_terms
    ]
    shared = sorted(
        ((len(set(row_terms) & set(query_terms)), row) for row, row_terms in enumerate(terms)), reverse=True
    )
    assert index.find_by_terms(query_terms, [1] * len(query_terms), 5).tolist() == [
        row for count, row in shared[:5] if count
    ]


@pytest.mark.parametrize(("dimensions", "common_direction"), [(384, 0), (384, 3), (100, 0)])
def test_the_index_finds_the_nearest_vectors(monkeypatch, dimensions, common_direction):
    monkeypatch.setattr(quantized_index, "MIN_RESCORED_ROWS", 200)
    generator = np.random.default_rng(0)
    topics = generator.normal(size=(100, dimensions)) + common_direction
    vectors = topics[generator.integers(100, size=2020)] + generator.normal(size=(2020, dimensions))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    index = build_index(vectors[20:], [[]] * 2000, 1000)
    for query in vectors[:20]:
        assert set(np.argsort(vectors[20:] @ query)[-10:]) <= set(index.find_nearest(query, 25))
