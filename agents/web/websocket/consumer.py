"""The websocket consumer: an inbox with its own mount, which parses messages and dispatches them as op calls."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from channels.consumer import get_handler_name
from channels.generic.websocket import AsyncWebsocketConsumer
from pydantic import BaseModel, Field, JsonValue

from agents.core.actor import Context, PromptOptions
from agents.core.payloads import parse_object, validate_payload
from agents.core.registry import ROUTER
from agents.core.threads import spawn_task
from agents.dispatch.dispatcher import dispatch_op, invoke_op, to_public_error
from agents.policy.identity import Credential
from agents.runtime.delivery import discovery
from agents.runtime.delivery.sockets import OVERLOADED
from agents.runtime.lifecycle import Runtime
from agents.web.websocket.outbox import OVERFLOW_BYTES, SocketInbox
from conversation.db.connections import run_in_db
from conversation.errors import TooMany
from conversation.frames import Seq
from conversation.models import Request
from conversation.sessions import get_session
from conversation.text import Key

MAX_CALLS_IN_FLIGHT = 1000
MAX_WATCHES = 1000
FLUSH_TIMEOUT_SECONDS = 1
SOCKET_OPS = ("$watch", "$unwatch", "$watchSessions", "$ping")

logger = logging.getLogger(__name__)


class Envelope(BaseModel):
    """A message from the client: one op call."""

    target: Key
    op: Key
    payload: dict[str, Any] = {}


class WatchPayload(BaseModel):
    """The payload of `$watch` and `$unwatch`. `after` maps request ids to the last `seq` received."""

    session_id: Key = Field(alias="sessionId")
    after: Annotated[dict[Key, Seq], Field(max_length=1000)] | None = None


class InboxConsumer(AsyncWebsocketConsumer):
    """Serves one authenticated websocket."""

    channel_layer_alias = ""  # No channel per socket: all inboxes of a process share one.

    def __init__(self, credential: Credential, runtime: Runtime) -> None:
        super().__init__()
        self.credential = credential
        self._hub, self._sockets = runtime.hub, runtime.sockets
        self._call_tasks: set[asyncio.Task[None]] = set()
        self._is_open = False

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self._backlog = scope.get("extensions", {}).get("matrix.backlog", {})
        self._inbox = SocketInbox(self.credential.principal.pk, self._backlog.get("pending", lambda: 0))
        self._send_task = spawn_task(self._send_messages())
        try:
            await super().__call__(scope, receive, send)
        finally:  # Channels skips disconnect() when a handler fails or the task is cancelled
            self._unregister()
            self._send_task.cancel()
            del self._send_task  # Break the reference cycle through the task's traceback.

    async def _send_messages(self) -> None:
        try:
            await self._inbox.send_until_closed(self.send)
        except Exception as error:
            # For example, a message exceeded the server's limit. Close the socket, because nothing more is sent.
            logger.warning("Writing to a websocket failed: %s", error)
            spawn_task(self.close_connection(OVERLOADED))

    async def dispatch(self, message: dict[str, Any]) -> None:
        """Call the handler for `message`.

        This skips Channels' check of database connections, which serializes all sockets on one thread.
        """
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        """Accept the socket and send `$hello`, or close it if a socket limit has been reached."""
        await self.accept()
        self._is_open = self._sockets.add(self)
        if not self._is_open:
            return await self.close(OVERLOADED)
        self._hub.add_inbox(self._inbox)
        return self._inbox.enqueue_message({"op": "$hello", "payload": {"mount": self._inbox.mount}})

    async def close_connection(self, code: int) -> None:
        """Send the queued messages for up to FLUSH_TIMEOUT_SECONDS, then close the socket with `code`."""
        if self._is_open:
            self._unregister()
            await asyncio.wait([self._send_task], timeout=FLUSH_TIMEOUT_SECONDS)
            with suppress(OSError, RuntimeError):  # Servers raise these if the client has already disconnected.
                await self.close(code)

    def _unregister(self) -> None:
        self._is_open = False
        self._sockets.discard(self)
        self._hub.remove_inbox(self._inbox)
        self._inbox.close()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        """Parse and handle one message. Disconnect a client that has more than OVERFLOW_BYTES unread."""
        if self._inbox.unsent_bytes > OVERFLOW_BYTES:
            await self.close_connection(OVERLOADED)
            self._backlog.get("abort", lambda: None)()
        if not self._is_open:
            return
        message_id: JsonValue = None
        try:
            message = parse_object(
                text_data or bytes_data or "", "A message is a JSON object with id, target, op and payload."
            )
            message_id = message.get("id")
            await self._handle_message(validate_payload(Envelope, message), partial(self._send_reply, message_id))
        except Exception as error:
            self._send_reply(message_id, to_public_error(error).to_dict())

    def _send_reply(self, message_id: JsonValue, payload: Mapping[str, Any]) -> None:
        if self._is_open:
            self._inbox.enqueue_reply(message_id, payload)

    async def _handle_message(self, message: Envelope, send_reply: Callable[[Mapping[str, Any]], None]) -> None:
        """Handle a socket op inline, or start a task that dispatches any other op."""
        if message.target == ROUTER and message.op in SOCKET_OPS:
            return await self._handle_socket_op(message, send_reply)
        if len(self._call_tasks) >= MAX_CALLS_IN_FLIGHT:
            raise TooMany(f"One socket may wait on {MAX_CALLS_IN_FLIGHT:,} calls.")
        admitted = asyncio.Event()
        call_task = spawn_task(self._dispatch_call(message, send_reply, admitted))
        self._call_tasks.add(call_task)
        call_task.add_done_callback(self._call_tasks.discard)
        # Wait so that prompts are admitted in arrival order. No other op delays the next message.
        if message.op == "$prompt":
            await admitted.wait()
        return None

    async def _dispatch_call(
        self, message: Envelope, send_reply: Callable[[Mapping[str, Any]], None], admitted: asyncio.Event
    ) -> None:
        """Dispatch `message`, reply, and follow any request that it creates. Set `admitted` on admission or failure."""
        payload, should_follow = self._remove_own_mount(message)
        admitted_requests: list[Request] = []

        def follow_admitted_requests() -> None:
            admitted.set()
            while admitted_requests and should_follow and self._is_open:
                self._hub.follow_request(self._inbox, admitted_requests.pop())

        def on_admitted(request: Request) -> None:
            admitted_requests.append(request)
            if payload.get("blocking"):  # Otherwise the reply precedes the frames, because it has the request id.
                follow_admitted_requests()

        ctx = Context(self.credential.principal, prompt_options=PromptOptions(on_admitted=on_admitted))
        try:
            send_reply(
                await (dispatch_op if message.op == "$prompt" else invoke_op)(ctx, message.target, message.op, payload)
            )
        except Exception as error:
            send_reply(to_public_error(error).to_dict())
        finally:
            follow_admitted_requests()

    def _remove_own_mount(self, message: Envelope) -> tuple[dict[str, Any], bool]:
        """Return the payload without this inbox's mount in `activityTo`, and whether this inbox gets the frames."""
        mounts = message.payload.get("activityTo")
        if message.op != "$prompt" or not isinstance(mounts, list):
            return message.payload, True
        other_mounts = [mount for mount in mounts if mount != self._inbox.mount]
        return {**message.payload, "activityTo": other_mounts}, other_mounts != mounts

    async def _handle_socket_op(self, message: Envelope, send_reply: Callable[[Mapping[str, Any]], None]) -> None:
        """Handle one of SOCKET_OPS, which act on this socket and not on an actor."""
        principal, inbox = self.credential.principal, self._inbox
        if message.op == "$watch":
            params = validate_payload(WatchPayload, message.payload)
            start = await run_in_db(discovery.load_watch_start, principal, params.session_id, params.after)
            if inbox.is_full or (len(inbox.watches) >= MAX_WATCHES and start.session_id not in inbox.watches):
                raise TooMany(f"One socket may watch {MAX_WATCHES:,} sessions, and must read what they send.")
            send_reply({"ok": True, "result": {"sessionId": params.session_id}})
            if self._is_open:
                self._hub.watch_session(inbox, start, params.after or {})
            return
        if message.op == "$unwatch":
            session = await run_in_db(
                get_session, principal, validate_payload(WatchPayload, message.payload).session_id
            )
            self._hub.unwatch_session(inbox, session.pk, session.key)
        elif message.op == "$watchSessions":
            self._hub.watch_session_list(inbox)
        send_reply({"ok": True, "result": {}})
