"""Evidence recall@10 on LoCoMo (Maharana et al., 2024, CC BY-NC 4.0), and the rate of bulk saving.

Each dialogue turn is one memory, `Speaker: text`, dated by its session. Each question of categories 1 to 4
with valid evidence is a query within its conversation. This measures retrieval, not answer accuracy.
"""

import argparse
import json
import time
from collections import defaultdict
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from statistics import mean, median

from benchmarks.memory.drivers import (
    EMBEDDER_CACHE,
    NO_MODEL_ENV,
    PEERS,
    MemoryApiClient,
    embed_texts,
    print_table,
    run_peer_store,
)
from benchmarks.memory.workload import SearchResult, UserText, Workload
from memory.embedders.local import DEFAULT_MODEL
from tests.support.postgres import create_temporary_directory
from tests.support.server import Server

CATEGORIES = (1, 2, 3, 4)


class LocomoDataset:
    """The memories, queries and evidence of a LoCoMo file."""

    def __init__(self, path: Path) -> None:
        self.memories: list[UserText] = []
        self.items: dict[str, list[dict]] = defaultdict(list)
        self.queries: list[UserText] = []
        self.evidence: list[tuple[int, set[int]]] = []  # each query's category and memory indexes
        for sample_index, sample in enumerate(json.loads(path.read_text())):
            owner = f"user{sample_index:03}"
            index_by_turn = self._add_turns(owner, sample["conversation"])
            for question in sample["qa"]:
                evidence = {index_by_turn[turn] for turn in question.get("evidence", ()) if turn in index_by_turn}
                if evidence and question["category"] in CATEGORIES:
                    self.queries.append(UserText(owner, question["question"].strip()))
                    self.evidence.append((question["category"], evidence))

    def _add_turns(self, owner: str, conversation: dict) -> dict[str, int]:
        index_by_turn = {}
        for session in takewhile(conversation.__contains__, (f"session_{n}" for n in count(1))):
            date = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
            for turn in conversation[session]:
                memory_index = index_by_turn[turn["dia_id"]] = len(self.memories)
                self.memories.append(UserText(owner, f"{turn['speaker']}: {turn['text']}"))
                item = {"content": self.memories[-1].text, "externalId": str(memory_index), "sessionId": session}
                self.items[owner].append({**item, "createdAt": date.replace(tzinfo=UTC).isoformat()})
        return index_by_turn

    def format_recall(self, results: list[SearchResult]) -> list[str]:
        """Return the mean evidence recall of `results`, overall and per category, as table cells."""
        recalls = [
            (category, len(evidence & set(result.memory_indexes)) / len(evidence))
            for (category, evidence), result in zip(self.evidence, results, strict=True)
        ]
        groups = [
            [recall for query_category, recall in recalls if category in (None, query_category)]
            for category in (None, *CATEGORIES)
        ]
        return [f"{mean(group):.3f}" if group else "" for group in groups]


def measure_embedder_rate(texts: list[str]) -> float:
    """Return the texts per second of fastembed alone, with its default threads and batch size."""
    from fastembed import TextEmbedding

    model = TextEmbedding(DEFAULT_MODEL, cache_dir=str(EMBEDDER_CACHE))
    list(model.embed(texts[:32]))
    start_time = time.perf_counter()
    list(model.embed(texts))
    return len(texts) / (time.perf_counter() - start_time)


def main() -> None:
    """Print each store's recall, and Matrix's search latency and bulk save rate."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory.recall", description=__doc__)
    parser.add_argument("path", type=Path, help="a JSON file in LoCoMo's format")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    dataset = LocomoDataset(arguments.path)
    texts = list(dict.fromkeys(entry.text for entry in (*dataset.memories, *dataset.queries)))
    workload = Workload(
        dataset.memories, dataset.queries, {text: row for row, text in enumerate(texts)}, embed_texts(texts)
    )
    embedder_rate = measure_embedder_rate([entry.text for entry in dataset.memories])

    with Server(NO_MODEL_ENV) as server:
        api = MemoryApiClient(server, list(dataset.items))
        api.search_memories(dataset.queries[0].owner, "Load the embedder")
        start_time = time.perf_counter()
        for owner, items in dataset.items.items():
            api.save_memories(owner, items)
        save_rate = len(dataset.memories) / (time.perf_counter() - start_time)
        results = {"Matrix": workload.run_queries(api.search_memories)}
    workload_env = workload.save(create_temporary_directory())
    for name in arguments.peers:
        with run_peer_store(name, workload_env) as run_queries:
            results[name] = run_queries(slice(None))

    header = [f"Recall@10, {len(dataset.queries)} questions", "All", *(f"Category {n}" for n in CATEGORIES)]
    print_table([header, *([name, *dataset.format_recall(store_results)] for name, store_results in results.items())])
    median_ms = median(result.milliseconds for result in results["Matrix"])
    print(f"A search over HTTP, embedding included: p50 {median_ms:.1f} ms.")
    print(f"Bulk saving: {save_rate:.0f}/s, {save_rate / embedder_rate:.0%} of the embedder's {embedder_rate:.0f}/s.")


if __name__ == "__main__":
    main()
