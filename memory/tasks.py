"""The background jobs that embed passages, and the functions that enqueue them."""

import json
from typing import Any

from procrastinate.contrib.django import app
from procrastinate.tasks import Task

from conversation.db.connections import execute_sql
from memory import embedders, embedding

TIME_SLICE_SECONDS = 10  # a longer job continues as a new one, so that other jobs can run and shutdown is quick
DEBOUNCE_SECONDS = 2
RETRY_SECONDS = 20


def enqueue_once(
    task: Task[Any, Any, Any], *, lock: str = "", delay_seconds: int = DEBOUNCE_SECONDS, **arguments: Any
) -> None:
    """Schedule `task` to run with `arguments` after `delay_seconds`, unless an identical job is already queued."""
    lock = lock or f"{task.name} {arguments}"
    # A queueing lock would reject the retry of a dead worker's job. An occasional duplicate run is harmless.
    queued_sql = "SELECT 1 FROM procrastinate_jobs WHERE status = 'todo' AND lock = %s AND args = %s::jsonb"
    if not execute_sql(queued_sql, [lock, json.dumps(arguments)]):
        task.configure(lock=lock, schedule_in={"seconds": delay_seconds}).defer(**arguments)


def enqueue_embedding() -> None:
    """Enqueue the embedding job, if an embedder is configured."""
    if embedders.get_embedder():
        enqueue_once(embed_passages, lock=embed_passages.name)


@app.task(name="matrix.memory.embed", queue="matrix")
def embed_passages(after: int = 0) -> None:
    """Embed pending passages with ids above `after` for one time slice, and enqueue a job for the remainder."""
    try:
        last_id = embedding.embed_pending_passages(after, TIME_SLICE_SECONDS)
    except Exception:
        enqueue_once(sweep_pending_passages, delay_seconds=RETRY_SECONDS)
        raise  # so that the admin lists it as a failed job
    if last_id:
        enqueue_once(embed_passages, lock=embed_passages.name, delay_seconds=0, after=last_id)


@app.periodic(cron="* * * * *")
@app.task(name="matrix.memory.sweep", queue="matrix")
def sweep_pending_passages(timestamp: int = 0) -> None:
    """Enqueue the embedding job if any passage is pending, as after a failure or a change of embedder."""
    if embedding.find_pending_passages(embedders.get_embedder()).exists():
        enqueue_embedding()
