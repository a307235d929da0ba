"""Types and conversions shared by the parsers of other products' conversations."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from hashlib import blake2b
from typing import NamedTuple

from django.utils import timezone

from agents.services.transfer.records import TITLE_LENGTH, ChatMessage, ChatSession, Skip
from conversation.admission import build_title
from conversation.models import Origin, Role
from memory.scopes import MemoryLocation

OTHER_BRANCH = Skip("message on another branch")
NOT_TEXT = Skip("part that is not text")
EMPTY_MESSAGE = Skip("empty message")


class SourceMessage(NamedTuple):
    """A user or assistant message, as parsed from another product's export."""

    id: str
    role: Role
    text: str
    created_at: datetime | None
    attachment_text: str = ""  # sent to the model, but not stored as an episode


class Chat(NamedTuple):
    """A conversation parsed from another product's export. `thread` holds its active branch and skipped parts."""

    source: str
    id: str | None
    title: str | None
    created_at: datetime | None
    updated_at: datetime | None
    thread: Iterable[SourceMessage | Skip]
    uses_memory: bool = True


def find_latest_leaf(parents: Mapping[str, str | None], get_created_at: Callable[[str], datetime | None]) -> str | None:
    """Return the newest leaf, for exports that do not name the active branch. On a tie, return the file's last."""
    parent_keys = set(parents.values())
    leaves = (key for key in reversed(list(parents)) if key not in parent_keys)
    return max(leaves, key=lambda key: get_created_at(key) or datetime.min.replace(tzinfo=UTC), default=None)


def get_path_to_leaf(leaf: str | None, parents: Mapping[str, str | None]) -> list[str]:
    """Return the keys from the root to `leaf`. Traversal stops at a missing parent or a cycle."""
    path: dict[str, None] = {}
    while leaf is not None and leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))


def build_records(chat: Chat, location: MemoryLocation) -> Iterator[ChatSession | ChatMessage | Skip]:
    """Yield the skips, session and messages of `chat`, with keys that are the same on every import."""
    thread = list(chat.thread)
    messages = [part for part in thread if isinstance(part, SourceMessage)]
    yield from (part for part in thread if isinstance(part, Skip))
    if not messages:
        yield Skip("conversation with no text")
        return
    session_key = f"{chat.source}-{_hash_id(chat.id or f'{chat.created_at} {messages[0].id} {messages[0].text}')}"
    times = [time for time in (chat.created_at, chat.updated_at, *(message.created_at for message in messages)) if time]
    created_at = min(times, default=timezone.now())
    yield ChatSession(
        session_key,
        location.mount,
        location.profile_key,
        Origin.IMPORT,
        created_at=created_at,
        last_active=max(times, default=created_at),
        title=(chat.title or "").strip()[:TITLE_LENGTH] or build_title(messages[0].text),
        uses_memory=chat.uses_memory,
    )
    request_key = ""
    for message in messages:
        created_at = message.created_at or created_at
        if message.role == Role.USER or not request_key:
            request_key = _hash_id(f"{session_key} {message.id}")
        content = "\n\n".join(filter(None, (message.text, message.attachment_text)))
        yield ChatMessage(
            session_key,
            request_key,
            message.role,
            content,
            created_at,
            episode_text=message.text if message.role == Role.USER else "",
        )


def _hash_id(source_id: str) -> str:
    """Hash `source_id` to a URL-safe key, because source ids may have any length and alphabet."""
    return blake2b(source_id.encode(), digest_size=16).hexdigest()
