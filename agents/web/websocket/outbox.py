"""A websocket's outgoing queue. A client that stops reading gets no more frames until it resumes."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from math import inf
from typing import Any

import msgspec

from agents.runtime.delivery.inbox import Inbox
from conversation.errors import TooLarge
from conversation.frames import ActivityFrame

MAX_REPLY_BYTES = 4 * 2**20  # daphne refuses to send more than it would receive
CONGESTED_BYTES = 1_000_000
# Unlike frames, replies are not stored and cannot be deferred, so a client with this much unread is disconnected.
OVERFLOW_BYTES = 32_000_000


class SocketInbox(Inbox):
    """An inbox that queues JSON messages for one websocket."""

    def __init__(self, principal_id: int, count_server_unsent_bytes: Callable[[], int]) -> None:
        super().__init__(principal_id)
        self._count_server_unsent_bytes = count_server_unsent_bytes
        self._queue: deque[str] = deque()
        self._queued_bytes = 0
        self._wakeup = asyncio.Event()
        self._is_closing = False

    def deliver(self, frame: ActivityFrame) -> None:
        """Queue `frame` as an `$activity` message."""
        self.enqueue_message({"op": "$activity", "payload": frame})

    def on_sessions_changed(self) -> None:
        """Queue a `$sessionsChanged` message, unless the client is congested."""
        if not self.is_congested():
            self.enqueue_message({"op": "$sessionsChanged", "payload": {}})

    def is_congested(self) -> bool:
        """Return whether more than CONGESTED_BYTES are unsent."""
        return self.unsent_bytes > CONGESTED_BYTES

    @property
    def unsent_bytes(self) -> int:
        """The size of this queue plus that of the server's write buffer."""
        return self._queued_bytes + self._count_server_unsent_bytes()

    def enqueue_reply(self, message_id: Any, payload: Mapping[str, Any]) -> None:
        """Queue the `$reply` to `message_id`, or a `too_large` error if it exceeds MAX_REPLY_BYTES."""
        try:
            self.enqueue_message({"op": "$reply", "id": message_id, "payload": payload}, MAX_REPLY_BYTES)
        except TooLarge as error:
            self.enqueue_message({"op": "$reply", "id": message_id, "payload": error.to_dict()})

    def enqueue_message(self, message: dict[str, Any], max_bytes: float = inf) -> None:
        """Encode and queue `message`. Raise TooLarge if its size exceeds `max_bytes`."""
        encoded = msgspec.json.encode(message)
        if len(encoded) > max_bytes:
            raise TooLarge("The call ran, but its answer is too large for the websocket. Use HTTP.")
        text = encoded.decode()
        self._queue.append(text)
        self._queued_bytes += len(text)
        self._wakeup.set()

    def close(self) -> None:
        """Make `send_until_closed` return once the queue is empty."""
        self._is_closing = True
        self._wakeup.set()

    async def send_until_closed(self, send: Callable[[str], Awaitable[None]]) -> None:
        """Pass each queued message to `send`, until the inbox is closed and the queue is empty."""
        while self._queue or not self._is_closing:
            if not self._queue:
                self._wakeup.clear()
                await self._wakeup.wait()
                continue
            text = self._queue.popleft()
            self._queued_bytes -= len(text)
            await send(text)
