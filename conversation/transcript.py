"""A session's messages: appending to them, and reading them as entries."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from conversation.details import Details, build_details, build_entry
from conversation.entries import Entry
from conversation.models import Message, Session, SessionState


class MessageRow(msgspec.Struct):
    """A message to insert. `offset` is its distance in tokens from the current end of the transcript."""

    offset: int
    role: str
    content: str
    details: Details | None


def build_message_rows(entries: Iterable[Entry]) -> list[MessageRow]:
    """Convert `entries` to rows with cumulative token offsets."""
    rows, offset = [], 0
    for entry in entries:
        offset += entry.tokens
        rows.append(MessageRow(offset, entry.role, entry.content, build_details(entry)))
    return rows


class NewMessage(NamedTuple):
    """An entry to append, with its request key. `created_at` defaults to the current time."""

    entry: Entry
    request_key: str
    created_at: datetime | None = None


def get_end_position(session: Session) -> int:
    """Return the position of the last message of `session`, or 0 if it has none."""
    end: int = session.messages.aggregate(end=Max("position", default=0))["end"]
    return end


@transaction.atomic
def append_messages(session: Session, new_messages: Sequence[NewMessage]) -> list[Message]:
    """Append `new_messages` outside a turn, as an import does. Their text must have passed `clean_text`."""
    end = get_end_position(session)
    messages = [
        Message(
            session=session,
            position=end + row.offset,
            request_key=item.request_key,
            role=row.role,
            content=row.content,
            details=msgspec.to_builtins(row.details),
            created_at=item.created_at or timezone.now(),
        )
        for item, row in zip(new_messages, build_message_rows(item.entry for item in new_messages), strict=True)
    ]
    return Message.objects.bulk_create(messages, batch_size=1000)


def message_to_entry(message: Message) -> Entry:
    """Convert the stored `message` to an `Entry`."""
    return build_entry(message.role, message.content, msgspec.convert(message.details, Details | None))


def set_session_state(session_id: int, key: str, value: str) -> None:
    """Create or replace the session's state `key`."""
    SessionState.objects.update_or_create(session_id=session_id, key=key, defaults={"value": value})
