"""Saves a turn's prompt as an episode. It runs in every turn, so it uses a faster path than `memory.store`."""

from django.db import transaction
from django.utils import timezone

from conversation.db.connections import execute_sql
from conversation.errors import Invalid
from memory import tasks
from memory.indexing import passages, vectors
from memory.indexing.words import compute_digest
from memory.models import Kind, Memory
from memory.scopes import MemoryLocation


def save_episode(location: MemoryLocation, prompt: str, request_key: str, *, extract: bool = False) -> None:
    """Save `prompt` at most once per `request_key`, in one SQL statement and without calling the embedder.

    With `extract`, the episode is marked for fact extraction.
    """
    if not location.session_id or not prompt.strip():
        raise Invalid("An episode requires a location with a session_id and a non-blank prompt.")
    values = {
        **location.to_columns(),
        "request_key": request_key,
        "kind": Kind.EPISODE.value,
        "content": prompt,
        "digest": compute_digest(prompt),
        "awaits_extraction": extract,
        "created_at": timezone.now(),
    }
    passage_rows = passages.build_rows(Memory(**values), vectors.get_cached_embedding(prompt))
    execute_sql(
        f"""
        WITH m AS (
            INSERT INTO matrix_memory_memory
                ({", ".join(values)}, level, author, state, sources, external_id, source_url)
            SELECT {", ".join(f"%({name})s" for name in values)}, 'actor', 'user', 'current', '{{}}', '', ''
            -- If the session is being deleted, this blocks and inserts nothing, instead of failing the deletion.
            FROM matrix_conversation_session WHERE id = %(session_id)s FOR SHARE
            ON CONFLICT DO NOTHING RETURNING *
        ) {passages.INSERT_SQL} CROSS JOIN m
        """,
        {**values, "passages": passages.encode_rows(passage_rows)},
    )
    if not all(row["vector"] for row in passage_rows):
        transaction.on_commit(tasks.enqueue_embedding)
