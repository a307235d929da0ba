"""Queries and writes on a principal's sessions and requests. Another principal's id is treated as unknown."""

import re

from django.db.models import Exists, Max, Min, OuterRef, Q, QuerySet

from conversation.db.connections import execute_sql, short_transaction
from conversation.db.lookups import CompiledQuery
from conversation.errors import NotFound
from conversation.models import Message, Principal, Request, Session, SessionState
from conversation.text import KEY_LENGTH, clean_text
from conversation.tracing import generate_id
from conversation.transcript import get_end_position

MAX_SEARCH_WORDS = 10

_query_session = CompiledQuery(lambda: Session.objects.filter(principal=0).filter(key=""))
_query_request = CompiledQuery(
    lambda: Request.objects.select_related("session").defer("packed_frames").filter(principal=0).filter(key="")
)


def get_session(principal: Principal, key: str) -> Session:
    """Return the session of `principal` with `key`, or raise NotFound."""
    for session in _query_session(principal.pk, clean_text(key)):
        return session
    raise NotFound("There is no such session.")


def get_request(principal: Principal, key: str) -> Request:
    """Return the request of `principal` with `key`, or raise NotFound."""
    for request in _query_request(principal.pk, clean_text(key)):
        request.principal = principal
        return request
    raise NotFound("There is no such request.")


def list_recent_sessions(principal: Principal, **fields: str | None) -> QuerySet[Session]:
    """Return the sessions that match the non-empty `fields`, most recently active first.

    Sub-agents' sessions are included only when `target_key` or `origin` is set.
    """
    filters = {name: value for name, value in fields.items() if value}
    sessions = Session.objects.filter(principal=principal, **filters).order_by("-last_active", "-id")
    return sessions if filters.keys() & {"target_key", "origin"} else sessions.filter(parent=None)


def search_sessions(sessions: QuerySet[Session], query: str) -> QuerySet[Session]:
    """Filter `sessions` to those with every word of `query` in their title or messages.

    Words match as substrings, because languages such as Chinese have no spaces.
    """
    for word in query.split()[:MAX_SEARCH_WORDS]:
        matches = Message.objects.filter(
            session=OuterRef("pk"), role__in=["user", "assistant"], content__icontains=word
        )
        sessions = sessions.filter(Q(title__icontains=word) | Exists(matches))
    return sessions


def get_session_tree_ids(session: Session) -> list[int]:
    """Return the ids of `session` and of its sub-agents' sessions, at any depth."""
    ids, level_ids = [], [session.pk]
    while level_ids:
        ids += level_ids
        level_ids = list(Session.objects.filter(parent__in=level_ids).values_list("pk", flat=True))
    return ids


def lock_for_deletion(sessions: QuerySet[Session], requests: QuerySet[Request]) -> None:
    """Lock `sessions` and `requests`, which blocks admission and the frame log from adding rows to them."""
    list(sessions.select_for_update(no_key=True).values_list("pk"))
    list(requests.select_for_update().values_list("pk"))


@short_transaction()
def delete_session(session: Session) -> None:
    """Delete `session` and its sub-agents' sessions."""
    ids = get_session_tree_ids(session)
    lock_for_deletion(Session.objects.filter(pk__in=ids), Request.objects.filter(session__in=ids))
    session.delete()


def get_turn_positions(session: Session, request_key: str) -> tuple[int, int]:
    """Return the positions of the first and last message of the turn `request_key`, or raise NotFound."""
    positions = session.messages.filter(request_key=request_key).aggregate(first=Min("position"), last=Max("position"))
    if positions["first"] is None:
        raise NotFound("That request has no messages in this session.")
    return positions["first"], positions["last"]


# A copied turn's request id is the original's with a suffix, so an id always names one turn of one session.
_COPY_SUFFIX = re.compile(r"~[0-9a-f]{12}$")
_COPY_MESSAGES = """
    INSERT INTO matrix_conversation_message (session_id, position, request_key, role, content, details, created_at)
    SELECT %(fork)s, position, left(regexp_replace(request_key, %(pattern)s, ''), %(prefix_length)s) || %(suffix)s,
        role, content, details, created_at
    FROM matrix_conversation_message AS message
    WHERE session_id = %(session)s AND position <= %(until)s AND NOT EXISTS (
        SELECT FROM matrix_conversation_request
        WHERE session_id = %(session)s AND status = 'running' AND key = message.request_key
    )
"""


def get_original_key(request_key: str) -> str:
    """Return `request_key` without the suffix that forking adds."""
    return _COPY_SUFFIX.sub("", request_key)


@short_transaction()
def fork_session(session: Session, until: int | None = None) -> Session:
    """Copy the ended turns of `session`, up to the position `until`, into a new session and return it."""
    end = get_end_position(session)
    until = end if until is None else until
    fork = Session.objects.create(
        principal_id=session.principal_id,
        key=generate_id(),
        target_key=session.target_key,
        profile_key=session.profile_key,
        title=session.title,
        uses_memory=session.uses_memory,
        forked_from=session.key,
    )
    suffix = f"~{fork.key[:12]}"
    key_params = {"pattern": _COPY_SUFFIX.pattern, "suffix": suffix, "prefix_length": KEY_LENGTH - len(suffix)}
    execute_sql(_COPY_MESSAGES, {"fork": fork.pk, "session": session.pk, "until": until, **key_params})
    # A summary may cover turns that the fork omits.
    state_keys = ["snapshot", "repl_state", *(["summary"] if until == end else [])]
    SessionState.objects.bulk_create(
        SessionState(session=fork, key=state.key, value=state.value)
        for state in session.states.filter(key__in=state_keys)
    )
    return fork
