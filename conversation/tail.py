"""Reads the end of a transcript, up to the size of a model's context window."""

from bisect import bisect_right
from contextlib import suppress
from datetime import datetime
from threading import Lock
from typing import NamedTuple

import msgspec
from cachetools import TTLCache

from conversation.db.prepared import execute_prepared
from conversation.details import Details, build_entry
from conversation.entries import Entry
from conversation.models import Session

MIN_CACHED_MESSAGES = 40  # a shorter tail is as fast to read from the database
CACHE_SIZE_TOKENS = 4_000_000
CACHE_TTL_SECONDS = 600


class Tail(NamedTuple):
    """The end of a transcript, as parallel lists, with the session's state."""

    start: int  # the position before the first entry; 0 when this is the whole transcript
    positions: list[int]
    request_keys: list[str]
    entries: list[Entry]
    state: dict[str, str]

    @property
    def end(self) -> int:
        return self.positions[-1] if self.positions else self.start


# Columns come back as arrays in one row, which costs far less than a row for each message.
_READ_TAIL = """
    WITH cut AS (
        SELECT coalesce((
            SELECT position FROM matrix_conversation_message
            WHERE session_id = %(session)s AND position <= (
                SELECT position FROM matrix_conversation_message
                WHERE session_id = %(session)s ORDER BY position DESC LIMIT 1
            ) - %(tokens)s::bigint
            ORDER BY position DESC LIMIT 1
        ), 0) AS start
    )
    SELECT (SELECT start FROM cut), array_agg(position), array_agg(request_key), array_agg(role),
        array_agg(content), array_agg(details::text), (
            SELECT array_agg(ARRAY[key, value]) FROM matrix_conversation_sessionstate
            WHERE session_id = %(session)s AND key IN ('snapshot', 'repl_state', 'summary')
        )
    FROM (
        SELECT * FROM matrix_conversation_message
        WHERE session_id = %(session)s AND position > (SELECT greatest(start, %(cached_end)s::bigint) FROM cut)
        ORDER BY position
    ) AS message
"""
_decode_details = msgspec.json.Decoder(Details).decode

_EMPTY_TAIL = Tail(0, [], [], [], {})
_tail_cache: TTLCache[tuple[int, datetime, int], Tail] = TTLCache(
    CACHE_SIZE_TOKENS, CACHE_TTL_SECONDS, getsizeof=lambda tail: tail.end - tail.start
)
_cache_lock = Lock()


def read_tail(session: Session, tokens: int) -> Tail:
    """Return approximately the last `tokens` tokens of `session`. The result may begin in the middle of a turn.

    A transcript is append-only, so only the messages after the cached tail are queried.
    """
    cache_key = (session.pk, session.created_at, tokens)  # after a restore, the id alone may be another session's
    with _cache_lock:
        cached = _tail_cache.get(cache_key, _EMPTY_TAIL)
    [(start, *columns)] = execute_prepared(
        _READ_TAIL, {"session": session.pk, "tokens": tokens, "cached_end": cached.end}
    )
    positions, request_keys, roles, contents, details, state = (column or [] for column in columns)
    entries = [
        build_entry(role, content, _decode_details(details_json)) if details_json else Entry(role, content)
        for role, content, details_json in zip(roles, contents, details, strict=True)
    ]
    first_index = bisect_right(cached.positions, start)
    tail = Tail(
        start,
        cached.positions[first_index:] + positions,
        cached.request_keys[first_index:] + request_keys,
        cached.entries[first_index:] + entries,
        dict(state),
    )
    if len(tail.entries) >= MIN_CACHED_MESSAGES:
        with _cache_lock, suppress(ValueError):  # larger than the whole cache
            _tail_cache[cache_key] = tail._replace(state={})
    return tail
