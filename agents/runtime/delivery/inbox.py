"""An inbox gets each frame of the requests that it follows once, and in order."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from agents.core.registry import INBOX_ROOT
from conversation.frames import ActivityFrame

MAX_FOLLOWED = 2000  # a watch takes up more requests only as these end


def owns_inbox(principal_id: int, mount: str) -> bool:
    """Return whether `mount` is an inbox of the principal."""
    return mount.startswith(f"{INBOX_ROOT}.{principal_id}.")


@dataclass(slots=True)
class Cursor:
    """The last sequence number of a request that an inbox has received."""

    accepted: ActivityFrame
    after: int


@dataclass(slots=True)
class Watch:
    """Which of a session's requests an inbox has seen: all up to `floor`, and those in `above`."""

    floor: int
    above: set[int] = field(default_factory=set)

    def has_seen(self, request_id: int) -> bool:
        """Return whether the inbox has seen the request."""
        return request_id <= self.floor or request_id in self.above

    def raise_floor(self, request_ids: Iterable[int]) -> None:
        """Advance `floor` to just before the first unseen request.

        `request_ids` must be the session's requests from `floor` on, in order and with none missing.
        """
        for request_id in request_ids:
            if not self.has_seen(request_id):
                return
            self.floor = max(self.floor, request_id)
            self.above.discard(request_id)


class Inbox(ABC):
    """A recipient of frames, with a cursor for each request that it follows."""

    def __init__(self, principal_id: int) -> None:
        self.principal_id = principal_id
        self.mount = f"{INBOX_ROOT}.{principal_id}.{secrets.token_hex(8)}"
        self.cursors: dict[int, Cursor] = {}
        self.watches: dict[int, Watch] = {}
        self.addressed: set[int] = set()  # the requests met that name this inbox in `activityTo`

    @abstractmethod
    def deliver(self, frame: ActivityFrame) -> None:
        """Send `frame` to the recipient."""

    def is_congested(self) -> bool:
        """Return whether delivery must pause."""
        return False

    def on_request_ended(self) -> None:  # noqa: B027
        """Handle the delivery of a followed request's terminal frame."""

    def on_sessions_changed(self) -> None:  # noqa: B027
        """Handle a change to the principal's list of sessions."""

    @property
    def is_full(self) -> bool:
        """Whether the inbox follows MAX_FOLLOWED requests."""
        return len(self.cursors) >= MAX_FOLLOWED

    def offer(self, request_id: int, frames: Sequence[ActivityFrame]) -> bool:
        """Deliver the `frames` after the request's cursor.

        Return False if earlier frames are missing or the inbox is congested; they can be read from the log later.
        """
        cursor = self.cursors[request_id]
        if frames[0].seq > cursor.after + 1 or self.is_congested():
            return False
        for frame in frames[cursor.after + 1 - frames[0].seq :]:
            self.deliver(frame)
        cursor.after = max(cursor.after, frames[-1].seq)
        return True


class Subscribers[K: Hashable]:
    """Sets of inboxes by key."""

    def __init__(self) -> None:
        self.by_key: dict[K, set[Inbox]] = {}

    def __getitem__(self, key: K) -> tuple[Inbox, ...]:
        return tuple(self.by_key.get(key, ()))

    def add(self, key: K, inbox: Inbox) -> None:
        """Subscribe `inbox` to `key`."""
        self.by_key.setdefault(key, set()).add(inbox)

    def discard(self, key: K, inbox: Inbox) -> None:
        """Unsubscribe `inbox` from `key`."""
        inboxes = self.by_key.get(key, set())
        inboxes.discard(inbox)
        if not inboxes:
            self.by_key.pop(key, None)
