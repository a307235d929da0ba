"""Subprocess for one store. It loads the workload, then runs each slice of queries that it reads from stdin."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psycopg

from benchmarks.memory.workload import TOP_K, Workload

SearchFunction = Callable[[str, str], list[int]]
DIMENSIONS = 384
BATCH_SIZE = 1000


@contextmanager
def defer_vector_indexes(url: str) -> Iterator[None]:
    """Drop the HNSW indexes and rebuild them after the block, which is many times faster than per-row updates."""
    with psycopg.connect(url, autocommit=True) as connection:
        indexes = connection.execute("SELECT indexname, indexdef FROM pg_indexes WHERE indexdef ~ 'hnsw'").fetchall()
        for name, _ in indexes:
            connection.execute(f"DROP INDEX {name}")
        yield
        connection.execute("SET maintenance_work_mem = '512MB'")
        for _, definition in indexes:
            connection.execute(definition)
        connection.execute("VACUUM ANALYZE")


def open_mem0(workload: Workload, url: str) -> Iterator[SearchFunction]:
    """Load `workload` into Mem0, and yield its search function."""
    from mem0 import Memory

    unused_provider = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}}
    vector_store = {"provider": "pgvector", "config": {"connection_string": url, "embedding_model_dims": DIMENSIONS}}
    store = Memory.from_config(
        {
            "vector_store": vector_store,
            "llm": unused_provider,
            "embedder": unused_provider,
            "history_db_path": ":memory:",
        }
    )
    store.embedding_model.embed = lambda text, *_, **__: workload.get_vector(text)
    store.vector_store.create_col()
    with defer_vector_indexes(url):
        for memory_index, (owner, text) in enumerate(workload.memories):
            store.add(text, user_id=owner, metadata={"index": memory_index}, infer=False)
    yield lambda owner, text: [
        hit["metadata"]["index"] for hit in store.search(text, filters={"user_id": owner}, top_k=TOP_K)["results"]
    ]


def open_langgraph(workload: Workload, url: str) -> Iterator[SearchFunction]:
    """Load `workload` into LangGraph's store, and yield its search function."""
    from langgraph.store.base import PutOp
    from langgraph.store.postgres import PostgresStore

    index = {
        "dims": DIMENSIONS,
        "embed": lambda texts: [workload.get_vector(text) for text in texts],
        "fields": ["text"],
    }
    put_operations = [
        PutOp((owner,), str(memory_index), {"text": text})
        for memory_index, (owner, text) in enumerate(workload.memories)
    ]
    with PostgresStore.from_conn_string(url, index=index) as store:
        store.setup()
        with defer_vector_indexes(url):
            for start in range(0, len(put_operations), BATCH_SIZE):
                store.batch(put_operations[start : start + BATCH_SIZE])
        yield lambda owner, text: [int(hit.key) for hit in store.search((owner,), query=text, limit=TOP_K)]


def open_matrix(workload: Workload, url: str) -> Iterator[SearchFunction]:
    """Yield a search function that uses Matrix's Python interface, on a database populated through the API."""
    import django

    django.setup()
    from conversation.models import Principal
    from memory.scopes import MemoryLocation, Reader
    from memory.search import search

    principals = {principal.user.username: principal for principal in Principal.objects.select_related("user")}
    yield lambda owner, text: [
        int(hit.memory.external_id)
        for hit in search(Reader(MemoryLocation.from_principal(principals[owner], "assistant")), text, TOP_K)
    ]


if __name__ == "__main__":
    result_pipe, sys.stdout = sys.stdout.buffer, sys.stderr  # the stores write to stdout
    workload = Workload.load()
    open_store = {"Mem0": open_mem0, "LangGraph": open_langgraph, "Matrix": open_matrix}[sys.argv[1]]
    for search_function in open_store(workload, os.environ["DATABASE_URL"]):
        while sys.stdin.buffer.peek():
            pickle.dump(workload.run_queries(search_function, pickle.load(sys.stdin.buffer)), result_pipe)
            result_pipe.flush()
