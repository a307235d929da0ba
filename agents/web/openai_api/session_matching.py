"""Finds or creates the session for a client's message history.

Clients send no session id, so stored requests are looked up by the key prefix of their turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from agents.web.openai_api.history import WHITESPACE, Turn
from conversation import sessions, transcript
from conversation.admission import build_title
from conversation.db.connections import execute_sql, short_transaction
from conversation.db.prepared import execute_prepared
from conversation.models import OPEN_STATUSES, Principal, Request, Session, Status
from conversation.tracing import generate_id
from memory.indexing.words import compute_digest
from memory.models import Kind, Memory

MAX_KEY_SUFFIX = "9" * 30
RETRY_WINDOW = timedelta(seconds=10)  # OpenAI's SDKs wait at most 8 s before a retry.

# The finished requests with a turn's key prefix whose stored reply equals the client's, newest first.
_MATCHING_REQUESTS = f"""
    SELECT id, key, session_id FROM (
        SELECT id, key, session_id FROM matrix_conversation_request AS request
        WHERE principal_id = %(principal)s AND key BETWEEN {{key_prefix}} AND {{key_prefix}} || '{MAX_KEY_SUFFIX}'
        AND status NOT IN ('waiting', 'running') AND {{condition}} ORDER BY key DESC LIMIT 1000
    ) AS request
    WHERE {{reply}} = translate(coalesce((
        SELECT string_agg(content, '' ORDER BY position) FROM matrix_conversation_message
        WHERE session_id = request.session_id AND request_key = request.key AND role = 'assistant'
    ), ''), %(whitespace)s, '')
"""
# Version 0.1.0 stored `is_continued` as a key in `options`, and no migration rewrites those rows.
_UNCLAIMED = "NOT (is_continued OR options ? 'continued')"
# A later request that only reports an approval's result has no user prompt, so it does not count.
_UNCLAIMED_AND_LAST = f"""
    {_UNCLAIMED} AND NOT EXISTS (
        SELECT FROM matrix_conversation_request WHERE session_id = request.session_id AND id > request.id
        AND resume_id = ''
    )
"""
# If two clients continue the same turn concurrently, only one updates the row.
# The commit is asynchronous, because the commit that admits the prompt flushes it.
_CLAIM = f"""
    UPDATE matrix_conversation_request AS claimed SET is_continued = true
    WHERE id = (
        SELECT id FROM (
            {_MATCHING_REQUESTS.format(key_prefix="%(key_prefix)s", reply="%(reply)s", condition=_UNCLAIMED_AND_LAST)}
            LIMIT 1
        ) AS last
    ) AND {_UNCLAIMED}
    RETURNING id, (SELECT key FROM matrix_conversation_session WHERE id = claimed.session_id),
        set_config('synchronous_commit', 'off', true)
"""
_RELEASE = "UPDATE matrix_conversation_request SET is_continued = false WHERE id = %s"
_LAST_STORED_TURN = f"""
    SELECT turn.turns_from_end, stored.key, stored.session_id
    FROM unnest(%(key_prefixes)s::text[], %(replies)s::text[])
        WITH ORDINALITY AS turn (key_prefix, reply, turns_from_end),
        LATERAL (
            {_MATCHING_REQUESTS.format(key_prefix="turn.key_prefix", reply="turn.reply", condition="true")} LIMIT 1
        ) AS stored
    ORDER BY turn.turns_from_end LIMIT 1
"""


@dataclass(frozen=True, slots=True)
class SessionMatch:
    """The session for a prompt, and the changes that were made to obtain it."""

    session_key: str
    should_learn: bool = True
    claimed_request_id: int | None = None  # The request that the prompt continues.
    created_session: Session | None = None

    def roll_back(self) -> None:
        """Release the claim and delete the created session, so that a rejected prompt changes nothing."""
        if self.claimed_request_id:
            execute_sql(_RELEASE, [self.claimed_request_id])
        if self.created_session:
            sessions.delete_session(self.created_session)


def match_session(new_session: Session, history: Sequence[Turn], prompt: str) -> SessionMatch:
    """Claim the session that ends with `history`, or else create one with `history` and the fields of `new_session`."""
    if history:
        params = {"principal": new_session.principal_id, "whitespace": WHITESPACE, "key_prefix": history[-1].key_prefix}
        if rows := execute_prepared(_CLAIM, {**params, "reply": history[-1].normalized_reply}):
            request_id, session_key, _ = rows[0]
            return SessionMatch(session_key, claimed_request_id=request_id)
    should_learn = not _has_episode(new_session, prompt)
    created_session = _create_session_with_history(new_session, history) if history else None
    return SessionMatch(
        created_session.key if created_session else new_session.key, should_learn, created_session=created_session
    )


def _has_episode(session: Session, prompt: str) -> bool:
    """Return whether `prompt` is already stored as an episode, as when a client regenerates a reply."""
    return Memory.objects.filter(
        principal=session.principal_id,
        digest=compute_digest(prompt.strip()),
        kind=Kind.EPISODE,
        mount=session.target_key,
        profile_key=session.profile_key,
        corrected_by=None,
    ).exists()


@short_transaction()
def _create_session_with_history(new_session: Session, history: Sequence[Turn]) -> Session:
    """Create a session that contains `history`.

    If a prefix of `history` is already stored, fork that session, to keep the tool calls that the client never
    received.
    """
    params = {
        "principal": new_session.principal_id,
        "whitespace": WHITESPACE,
        "key_prefixes": [turn.key_prefix for turn in reversed(history)],
        "replies": [turn.normalized_reply for turn in reversed(history)],
    }
    rows = execute_sql(_LAST_STORED_TURN, params)
    turns_from_end, request_key, session_id = rows[0] if rows else (0, "", None)
    source_session = Session.objects.filter(pk=session_id, messages__request_key=request_key).first()
    if source_session:
        session = sessions.fork_session(source_session, sessions.get_turn_positions(source_session, request_key)[1])
        history = history[len(history) - turns_from_end + 1 :]
    else:
        session = new_session
        session.title = build_title(history[0].entries[0].content)
        session.save()
    keyed_turns = ((turn, generate_id()) for turn in history)
    transcript.append_messages(
        session, [transcript.NewMessage(entry, key) for turn, key in keyed_turns for entry in turn.entries]
    )
    return session


def find_retried_request(principal: Principal, turn: Turn) -> Request | None:
    """Return the request that a client's automatic retry of `turn` repeats, if there is one.

    Running the turn again would repeat its tool calls.
    """
    recently_done = Q(status=Status.DONE, finished_at__gt=timezone.now() - RETRY_WINDOW)
    key_range = (turn.key_prefix, turn.key_prefix + MAX_KEY_SUFFIX)
    attempts = principal.requests.filter(Q(status__in=OPEN_STATUSES) | recently_done, key__range=key_range)
    return attempts.select_related("session").defer("packed_frames").order_by("-key").first()
