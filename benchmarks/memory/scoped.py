"""Search in scopes of 50, 2,000 and 50,000 among 100,000 memories, excluding embedding time.

The memories are seeded mixes of English words around 2,000 topics. To avoid minutes of embedding, a text's
vector is the sum of its words' vectors from the default model.
Time is that of the whole hybrid search. Recall@10 is against an exact search by cosine; for that, each query's
vector is searched again under an alias that matches no word, so that keywords do not reorder the results.
"""

import argparse
import json
import random
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from statistics import mean, median

import numpy as np

from benchmarks.memory.drivers import (
    EMBEDDER_CACHE,
    NO_MODEL_ENV,
    PEERS,
    MemoryApiClient,
    QueryRunner,
    embed_texts,
    print_table,
    run_peer_store,
    run_store,
)
from benchmarks.memory.workload import TOP_K, SearchResult, UserText, Workload
from tests.support.postgres import create_temporary_directory
from tests.support.server import Server

OWNER_COUNTS = {50: 200, 2000: 20}  # by scope size
QUERY_COUNT = 100  # per scope size
WARM_UP_COUNT = 10
TOPIC_COUNT, VOCABULARY_SIZE = 2000, 6000
SAVE_ROUNDS = 10  # owners save round-robin, so that a scope's rows are scattered as in production


def load_vocabulary() -> list[str]:
    """Return the whole words of the default model's tokenizer, in its order: most frequent first."""
    embed_texts(["Download the model."])
    tokenizer_path = next(EMBEDDER_CACHE.glob("*Xenova*MiniLM-L6*/snapshots/*/tokenizer.json"))
    token_ids = json.loads(tokenizer_path.read_text())["model"]["vocab"]
    return [
        word for word in sorted(token_ids, key=token_ids.get) if word.isascii() and word.isalpha() and len(word) > 1
    ]


def generate_workload(owner_counts: dict[int, int]) -> Workload:
    """Generate the memories, queries and vectors. `owner_counts` maps a scope size to its number of owners."""
    rng, words = random.Random(0), load_vocabulary()[:VOCABULARY_SIZE]
    zipf_weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    topics = [rng.sample(words[200:], 10) for _ in range(TOPIC_COUNT)]

    def generate_sentence(topic_word_count: int, common_word_count: int) -> str:
        selected_words = rng.sample(rng.choice(topics), topic_word_count)
        selected_words += rng.choices(words, cum_weights=zipf_weights, k=common_word_count)
        return " ".join(rng.sample(selected_words, len(selected_words)))

    owners = {size: [f"{size}-{n:03}" for n in range(count)] for size, count in owner_counts.items()}
    memories = [
        UserText(owner, generate_sentence(6, 8))
        for _ in range(SAVE_ROUNDS)
        for size, names in owners.items()
        for owner in names
        for _ in range(size // SAVE_ROUNDS)
    ]
    queries = [
        UserText(rng.choice(owners[size]), generate_sentence(4, 3))
        for size in owner_counts
        for _ in range(WARM_UP_COUNT + QUERY_COUNT)
    ]
    texts = [entry.text for entry in (*memories, *queries)]
    word_vectors = embed_texts(words)
    vector_by_word = dict(zip(words, word_vectors - word_vectors.mean(axis=0) / 2, strict=True))
    vectors = np.array([sum(vector_by_word[word] for word in text.split()) for text in texts])
    row_by_text = {text: row for row, text in enumerate(texts)}
    alias_queries = [
        UserText(owner, f"zqz{chr(97 + n // 26 % 26)}{chr(97 + n % 26)}q") for n, (owner, _) in enumerate(queries)
    ]
    row_by_text |= {alias.text: row_by_text[query.text] for alias, query in zip(alias_queries, queries, strict=True)}
    return Workload(
        memories, queries + alias_queries, row_by_text, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    )


def find_exact_neighbors(workload: Workload) -> list[set[int]]:
    """Return the indexes of each query's `TOP_K` nearest memories, by exhaustive cosine search."""
    indexes_by_owner = defaultdict(list)
    for memory_index, entry in enumerate(workload.memories):
        indexes_by_owner[entry.owner].append(memory_index)
    vectors = {owner: workload.vectors[indexes] for owner, indexes in indexes_by_owner.items()}
    return [
        {
            indexes_by_owner[owner][index]
            for index in np.argsort(-(vectors[owner] @ workload.vectors[workload.row_by_text[text]]))[:TOP_K]
        }
        for owner, text in workload.queries
    ]


def format_cells(results: list[SearchResult], expected: list[set[int]]) -> list[str]:
    """Return one cell per scope size: median latency, recall, and the share of searches with too few hits."""
    cells, alias_offset = [], len(results) // 2
    for start in range(WARM_UP_COUNT, alias_offset, WARM_UP_COUNT + QUERY_COUNT):
        timed_results = results[start : start + QUERY_COUNT]
        alias_indexes = range(alias_offset + start, alias_offset + start + QUERY_COUNT)
        recall = mean(len(expected[index] & set(results[index].memory_indexes)) / TOP_K for index in alias_indexes)
        incomplete_share = mean(len(result.memory_indexes) < TOP_K for result in timed_results)
        median_ms = median(result.milliseconds for result in timed_results)
        cells.append(f"{median_ms:.1f} ms, {recall:.3f}, {incomplete_share:.0%}")
    return cells


def format_first_search_cells(workload: Workload, results: list[SearchResult]) -> list[str]:
    """Return one cell per scope size: the median latency of each owner's first search."""
    cells = []
    for start in range(0, len(results) // 2, WARM_UP_COUNT + QUERY_COUNT):
        first_latencies: dict[str, float] = {}
        for index in range(start, start + WARM_UP_COUNT + QUERY_COUNT):
            first_latencies.setdefault(workload.queries[index].owner, results[index].milliseconds)
        cells.append(f"{median(first_latencies.values()):,.1f} ms")
    return cells


def populate_server(server: Server, api: MemoryApiClient, workload: Workload) -> None:
    """Save the workload's memories through the API, then vacuum and analyze."""
    start_time, round_size = time.monotonic(), len(workload.memories) // SAVE_ROUNDS
    for start in range(0, len(workload.memories), round_size):
        items = defaultdict(list)
        for memory_index, (owner, text) in enumerate(workload.memories[start : start + round_size], start):
            items[owner].append({"content": text, "externalId": str(memory_index)})
        for owner, owner_items in items.items():
            api.save_memories(owner, owner_items)
    print(f"Saved in {time.monotonic() - start_time:.0f} s.", file=sys.stderr)
    server.database.sql("VACUUM ANALYZE")


def run_interleaved(stores: dict[str, QueryRunner], query_count: int) -> dict[str, list[SearchResult]]:
    """Run all queries on every store, alternating stores per scope size, so that machine load affects all equally."""
    results: dict[str, list[SearchResult]] = {name: [] for name in stores}
    for start in range(0, query_count, WARM_UP_COUNT + QUERY_COUNT):
        for name, run_queries in stores.items():
            results[name] += run_queries(slice(start, start + WARM_UP_COUNT + QUERY_COUNT))
    return results


def main() -> None:
    """Print latency and recall for each store and scope size."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory.scoped", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--largest", type=int, default=50_000, help="the size of the largest scope")
    arguments = parser.parse_args()
    owner_counts = {**OWNER_COUNTS, arguments.largest: 1}
    workload = generate_workload(owner_counts)
    workload_env = workload.save(create_temporary_directory())
    with ExitStack() as stack:
        embedder = {"MATRIX_EMBEDDER": "python:benchmarks.memory.drivers.PrecomputedEmbedder"}
        server = stack.enter_context(Server({**NO_MODEL_ENV, **workload_env, **embedder}))
        api = MemoryApiClient(server, sorted({entry.owner for entry in workload.memories}))
        populate_server(server, api, workload)
        matrix_store = run_store("Matrix", {**server.env, "DJANGO_SETTINGS_MODULE": "matrix_site.settings"})
        stores = {
            "Matrix over HTTP": partial(workload.run_queries, api.search_memories),
            "Matrix": stack.enter_context(matrix_store),
        }
        stores |= {name: stack.enter_context(run_peer_store(name, workload_env)) for name in arguments.peers}
        results = run_interleaved(stores, len(workload.queries))
    expected = find_exact_neighbors(workload)
    header = ["p50, recall@10, incomplete results", *(f"Scope of {size:,}" for size in owner_counts)]
    rows = [[name, *format_cells(store_results, expected)] for name, store_results in results.items()]
    rows.append(["Matrix, first search of a scope", *format_first_search_cells(workload, results["Matrix"])])
    print_table([header, *rows])
    print("Only the first row goes over HTTP. The others call a library in its own process.")


if __name__ == "__main__":
    main()
