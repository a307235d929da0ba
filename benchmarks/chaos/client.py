"""A websocket client that follows docs/protocol.md: it reconnects to any server, and resumes after its last frame."""

import asyncio
import json
import random
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from benchmarks.chaos.history import SessionRecord

ROUTER = "system.agents"
RETRY_SECONDS = 0.2


class ReconnectingClient:
    def __init__(self, session: SessionRecord, urls: list[str], token: str, rng: random.Random) -> None:
        self.session = session
        self._urls, self._token, self._rng = urls, token, rng
        self._socket: ClientConnection | None = None
        self._pending_replies: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        self._ids = count()
        self._is_watching = False
        self._message_received = asyncio.Event()

    async def maintain_connection(self) -> None:
        """Connect and receive messages until cancelled, reconnecting after each failure."""
        while True:
            with suppress(OSError, WebSocketException):
                await self._receive_messages(await self._connect())
            await asyncio.sleep(RETRY_SECONDS)

    def abort_connection(self) -> None:
        """Abort the current connection without a closing handshake."""
        if self._socket:
            self._socket.transport.abort()

    async def call_op(
        self, target: str, op: str, payload: dict[str, Any], retry_fields: dict[str, Any] | None = None
    ) -> Any:
        """Call `op`, retrying until a server replies. Retries add `retry_fields` to `payload`."""
        while True:
            await self.wait_until(lambda: self._socket)
            reply = await self._send_request(target, op, payload)
            if reply and reply.get("error", {}).get("code") != "unavailable":
                return reply
            payload = payload | (retry_fields or {})
            await asyncio.sleep(RETRY_SECONDS)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait until `condition` is true, checking it after each received message."""
        while not condition():
            self._message_received.clear()
            await self._message_received.wait()

    async def start_watching(self) -> None:
        """Watch the session, which must exist. Each later connection watches it automatically."""
        self._is_watching = True
        if self._socket:
            await self._send_watch()

    async def _send_watch(self) -> None:
        last_seqs = {request_id: frames[-1]["seq"] for request_id, frames in self.session.live_frames.items()}
        after = dict.fromkeys(self.session.accepted, -1) | last_seqs
        reply = await self._send_request(ROUTER, "$watch", {"sessionId": self.session.session_id, "after": after})
        if reply and not reply["ok"]:
            self.abort_connection()

    async def _connect(self) -> ClientConnection:
        return await connect(
            self._rng.choice(self._urls),
            additional_headers={"Authorization": f"Bearer {self._token}"},
            proxy=None,
            open_timeout=3,
            close_timeout=0,
            # Clients that ping disconnect from a paused server. The others are still connected when it resumes.
            ping_interval=self._rng.choice([2, None]),
            ping_timeout=3,
            max_size=None,
        )

    async def _send_request(self, target: str, op: str, payload: dict[str, Any]) -> dict[str, Any] | None:
        """Send one op call, and return its reply, or None if the connection closes first."""
        if self._socket is None:
            return None
        message_id = next(self._ids)
        reply = self._pending_replies[message_id] = asyncio.get_running_loop().create_future()
        with suppress(WebSocketException):
            await self._socket.send(json.dumps({"id": message_id, "target": target, "op": op, "payload": payload}))
        return await reply

    async def _receive_messages(self, socket: ClientConnection) -> None:
        self._socket = socket
        watch_task = asyncio.create_task(self._send_watch() if self._is_watching else asyncio.sleep(0))
        try:
            async for text in socket:
                message = json.loads(text)
                if message["op"] == "$activity":
                    self.session.live_frames.setdefault(message["payload"]["requestId"], []).append(message["payload"])
                elif message["op"] == "$reply":
                    _resolve_reply(self._pending_replies.pop(message["id"]), message["payload"])
                self._message_received.set()
        finally:
            self._socket = None
            watch_task.cancel()
            socket.transport.abort()
            while self._pending_replies:
                _resolve_reply(self._pending_replies.popitem()[1], None)


def _resolve_reply(reply: asyncio.Future[Any], payload: dict[str, Any] | None) -> None:
    if not reply.cancelled():
        reply.set_result(payload)
