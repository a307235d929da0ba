"""Export a principal's data as JSON Lines."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import msgspec
from django.db import transaction
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When

from agents.models import ActorState
from agents.services.transfer.records import (
    VERSION,
    ActorStateLine,
    Footer,
    Header,
    Line,
    MemoryLine,
    MessageLine,
    PlanLine,
    SessionLine,
    StateLine,
)
from conversation.db.connections import execute_sql
from conversation.models import Message, Principal, Request, Session, SessionState, Status
from memory.models import Memory, Plan

ROWS_PER_FETCH = 200


def write_export(principal: Principal, output_file: IO[bytes]) -> None:
    """Write all of the principal's data to `output_file`, from one database snapshot."""
    encode = msgspec.json.Encoder().encode
    with transaction.atomic(durable=True):
        execute_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        output_file.write(encode(Header(VERSION)) + b"\n")
        line_count = 0
        for line in chain(_load_session_lines(principal), _load_other_lines(principal)):
            output_file.write(encode(line) + b"\n")
            line_count += 1
        output_file.write(encode(Footer(line_count)) + b"\n")


def _load_lines[L: Line](line_type: type[L], rows: QuerySet[Any], **columns: str) -> Iterator[L]:
    """Yield a `line_type` for each of `rows`. `columns` maps a field to its column where their names differ."""
    column_names = [columns.get(field, field) for field in line_type.__struct_fields__]
    return (line_type(*row) for row in rows.values_list(*column_names).iterator(ROWS_PER_FETCH))


def _load_session_lines(principal: Principal) -> Iterator[Line]:
    """Yield each session, followed by its messages. A parent session precedes its children."""
    running_requests = Request.objects.filter(principal=principal, status=Status.RUNNING)
    # Exclude running turns, which may contain a tool call that has no result yet.
    has_ended = ~Exists(running_requests.filter(session=OuterRef("session"), key=OuterRef("request_key")))
    rows = Message.objects.filter(has_ended, session__principal=principal).order_by("session_id", "position")
    messages = _load_lines(MessageLine, rows, session="session__key")
    message = next(messages, None)
    for session in _load_lines(
        SessionLine, Session.objects.filter(principal=principal).order_by("pk"), parent="parent__key"
    ):
        yield session
        while message and message.session == session.key:
            yield message
            message = next(messages, None)


def _load_other_lines(principal: Principal) -> Iterator[Line]:
    """Yield the principal's session state, memories, plans and actor state."""
    states = SessionState.objects.filter(session__principal=principal).order_by("session_id", "key")
    yield from _load_lines(StateLine, states, session="session__key")
    yield from _load_lines(MemoryLine, _get_ordered_memories(principal), session="session__key")
    yield from _load_lines(PlanLine, Plan.objects.filter(principal=principal).order_by("pk"))
    actor_states = ActorState.objects.filter(principal=principal).order_by("pk")
    yield from _load_lines(ActorStateLine, actor_states, session="session__key")


def _get_ordered_memories(principal: Principal) -> QuerySet[Memory]:
    """Return the principal's memories, ordered so that each follows the memories that it references."""
    memories = Memory.objects.filter(principal=principal)
    is_referenced = Exists(memories.filter(superseded_by=OuterRef("pk"))) | Exists(
        memories.filter(corrected_by=OuterRef("pk"))
    )
    link_rank = Case(When(~Q(superseded_by=None), then=2), When(~Q(corrected_by=None), then=1), default=0)
    return memories.annotate(ref=Case(When(is_referenced, then=F("pk")))).order_by(link_rank, "pk")
