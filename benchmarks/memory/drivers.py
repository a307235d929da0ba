"""Drives Matrix through its API, and each other store in a subprocess."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
from psycopg.conninfo import make_conninfo

from benchmarks.memory.workload import TOP_K, SearchResult, Workload
from benchmarks.peers import NO_TELEMETRY, Peer
from memory.conf import MemorySettings
from memory.embedders import Embedder
from memory.embedders.local import DEFAULT_MODEL, LocalEmbedder
from tests.support.postgres import Database, create_temporary_directory
from tests.support.server import ROOT, Server, build_environment

PEERS = ("Mem0", "LangGraph")
EMBEDDER_CACHE = MemorySettings.model_fields["embedder_cache"].default
NO_MODEL_ENV = {"MATRIX_MODEL": "openai:unused", "OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": "http://127.0.0.1:9"}
BATCH_SIZE = 1000

QueryRunner = Callable[[slice], list[SearchResult]]

_STORES_PEER = Peer("stores", "", ("mem0ai==2.2.1", "langgraph==1.3.6", "langgraph-checkpoint-postgres==3.3.1"))


class PrecomputedEmbedder(Embedder):
    """Returns the workload's precomputed vectors, to exclude embedding time."""

    def prepare(self) -> None:
        _get_workload()

    def vectors(self, texts: Sequence[str], *, query: bool) -> Sequence[list[float]]:
        return [_get_workload().get_vector(text) for text in texts]


_get_workload = cache(Workload.load)


def embed_texts(texts: list[str]) -> np.ndarray:
    """Embed `texts` with the default embedder."""
    embedder = LocalEmbedder(DEFAULT_MODEL, EMBEDDER_CACHE)
    batches = [texts[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE)]
    return np.concatenate(list(embedder.bulk_pool.map(lambda batch: embedder.vectors(batch, query=False), batches)))


class MemoryApiClient:
    def __init__(self, server: Server, owners: list[str]) -> None:
        script = f"from django.core.management import call_command as c\nfor n in {owners}: c('token', n, '--create')"
        tokens = server.run("shell", "--no-imports", "-c", script).stdout.split()
        self.headers = {name: {"Authorization": f"Bearer {token}"} for name, token in zip(owners, tokens, strict=True)}
        self.client = server.client()

    def post_json(self, owner: str, path: str, **body: object) -> list[dict]:
        """Post `body` as `owner`, and return the response's items."""
        return self.client.post(path, json=body, headers=self.headers[owner]).raise_for_status().json()["items"]

    def save_memories(self, owner: str, items: list[dict]) -> None:
        """Save `items` in batches. Each has `content`, and its index in the workload as `externalId`."""
        for start in range(0, len(items), BATCH_SIZE):
            batch = [{"target": "assistant", **item} for item in items[start : start + BATCH_SIZE]]
            self.post_json(owner, "/memories/bulk", items=batch)

    def search_memories(self, owner: str, text: str) -> list[int]:
        """Return the workload indexes of the top hits for `text`."""
        hits = self.post_json(owner, "/memories/search", target="assistant", query=text, limit=TOP_K)
        return [int(hit["externalId"]) for hit in hits]


@contextmanager
def run_store(name: str, env: dict[str, str], python: Path | str = sys.executable) -> Iterator[QueryRunner]:
    """Run the store `name` in a subprocess, and yield a function that runs a slice of the queries in it."""

    def run_queries(query_slice: slice) -> list[SearchResult]:
        pickle.dump(query_slice, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    command = [python, "-m", "benchmarks.memory.stores", name]
    with Popen(command, env=build_environment(**env), cwd=ROOT, stdin=PIPE, stdout=PIPE) as process:
        run_queries(slice(0))  # returns once the store has loaded
        yield run_queries


@contextmanager
def run_peer_store(name: str, workload_env: dict[str, str]) -> Iterator[QueryRunner]:
    """Run the peer `name` on a new database, with telemetry disabled."""
    print(f"Loading {name}...", file=sys.stderr)
    no_telemetry_env = {**NO_TELEMETRY, "MEM0_TELEMETRY": "False", "MEM0_DIR": create_temporary_directory()}
    with Database() as database:
        url = make_conninfo(database.url, options="-c synchronous_commit=off")  # only the initial load commits
        with run_store(
            name, {**workload_env, **no_telemetry_env, "DATABASE_URL": url}, _STORES_PEER.ensure_virtualenv()
        ) as run_queries:
            yield run_queries


def print_table(rows: list[list[str]]) -> None:
    """Print `rows` as a Markdown table, followed by the core count."""
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print(f"| {' | '.join(row)} |")
    print(f"\nOn {os.cpu_count()} cores.")
