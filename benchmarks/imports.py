"""Times `matrix import` on a small and a large generated file of each kind, into a fresh database.

python -m benchmarks.imports [--items 2000] [--times 10] [KIND ...]
"""

import argparse
import csv
import json
import os
import random
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import UUID

from tests.support.server import MATRIX_COMMAND, Server, build_environment

TURNS_PER_CONVERSATION = 10
START_TIMESTAMP = 1_700_000_000
VOCABULARY = [
    f"{a}{b}{c}" for a in "bdfgklmnprstv" for b in ("an", "el", "io", "ur") for c in ("ta", "mer", "s", "ling")
]


def generate_text(rng, word_count):
    """Return `word_count` random words."""
    return " ".join(rng.choices(VOCABULARY, k=word_count))


def generate_threads(rng, item_count):
    """Yield each conversation's key and its (id, is_user, text) messages.

    One prompt in ten is the same short text, as in real chats.
    """
    for index in range(item_count // TURNS_PER_CONVERSATION):
        thread = []
        for turn in range(TURNS_PER_CONVERSATION):
            thread.append((f"{index}-{turn}-q", True, "Go on." if turn == 5 else generate_text(rng, 30)))
            thread.append((f"{index}-{turn}-a", False, generate_text(rng, 300)))
        yield str(index), thread


def generate_chatgpt_items(rng, item_count):
    """Yield conversations in ChatGPT's export format."""
    for key, thread in generate_threads(rng, item_count):
        mapping, parent = {}, None
        for node_id, is_user, text in thread:
            message = {
                "id": node_id,
                "author": {"role": "user" if is_user else "assistant", "name": None, "metadata": {}},
                "create_time": START_TIMESTAMP + rng.random() * 1e7,
                "content": {"content_type": "text", "parts": [text]},
                "status": "finished_successfully",
                "metadata": {"model_slug": "some-model", "citations": []},
                "recipient": "all",
            }
            mapping[node_id], parent = {"id": node_id, "parent": parent, "message": message}, node_id
        yield {
            "id": key,
            "title": generate_text(rng, 4),
            "create_time": START_TIMESTAMP,
            "current_node": parent,
            "mapping": mapping,
        }


def generate_claude_items(rng, item_count):
    """Yield conversations in Claude's export format."""
    for key, thread in generate_threads(rng, item_count):
        messages = [
            {
                "uuid": node_id,
                "sender": "human" if is_user else "assistant",
                "created_at": "2026-03-01T12:00:00Z",
                "text": text,
                "content": [{"type": "text", "text": text}],
            }
            for node_id, is_user, text in thread
        ]
        yield {"uuid": key, "name": generate_text(rng, 4), "chat_messages": messages}


def generate_mem0_items(rng, item_count):
    """Yield memories in Mem0's export format."""
    for index in range(item_count):
        yield {"id": str(UUID(int=index)), "memory": generate_text(rng, 12), "created_at": "2026-03-01T12:00:00Z"}


def write_import_file(kind, item_count, path):
    """Write `item_count` turns or memories to `path`, in the format `kind`."""
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        if kind == "csv":
            file.write("content,created_at\n")
            csv.writer(file).writerows([generate_text(rng, 12), START_TIMESTAMP + index] for index in range(item_count))
        elif kind == "jsonl":
            file.writelines(json.dumps({"content": generate_text(rng, 12)}) + "\n" for _ in range(item_count))
        else:
            for index, item in enumerate(
                {"chatgpt": generate_chatgpt_items, "claude": generate_claude_items, "mem0": generate_mem0_items}[kind](
                    rng, item_count
                )
            ):
                file.write(("," if index else "[") + json.dumps(item))
            file.write("]")


def time_command(server, *arguments):
    """Run a `matrix` command, and return its duration in seconds and its peak resident megabytes."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [*MATRIX_COMMAND, *arguments], env=build_environment(**server.env), stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"matrix {arguments[0]} failed with wait status {status}.")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024


class ImportMetrics(NamedTuple):
    file_mb: float
    seconds: float
    reimport_seconds: float
    peak_mb: float


def measure_import(kind, item_count, path):
    """Import a generated file twice into a new database, and return the metrics."""
    server = Server({"MATRIX_EMBEDDER": "none"})  # never started, because embedding is a background job
    try:
        write_import_file("chatgpt" if kind == "matrix" else kind, item_count, path)
        if kind == "matrix":
            server.run("import", path, "--user", server.create_user("source"))
            server.run("export", "--user", "source", "--output", path)
        arguments = ("import", path, "--user", server.create_user("ada"))
        (seconds, peak_mb), (reimport_seconds, _) = time_command(server, *arguments), time_command(server, *arguments)
        [(stored_count,)] = server.database.sql("SELECT count(*) FROM matrix_memory_memory")
        assert stored_count == item_count * (2 if kind == "matrix" else 1), stored_count
    finally:
        server.close()
    return ImportMetrics(path.stat().st_size / 1e6, seconds, reimport_seconds, peak_mb)


def main():
    """Print the metrics for each file format and size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["chatgpt", "claude", "mem0", "csv", "jsonl", "matrix"])
    parser.add_argument("--items", type=int, default=2000, help="turns or memories in the small file; a multiple of 10")
    parser.add_argument("--times", type=int, default=10, help="how much larger the large file is")
    arguments = parser.parse_args()
    print("| Kind | Turns or memories | MB | Import, s | Again, s | Peak memory, MB |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as directory:
        for kind in arguments.kinds:
            for item_count in (arguments.items, arguments.items * arguments.times):
                cells = " | ".join(
                    f"{value:.1f}" for value in measure_import(kind, item_count, Path(directory, "file"))
                )
                print(f"| {kind} | {item_count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
