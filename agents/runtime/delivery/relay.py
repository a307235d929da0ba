"""Carries committed frames to the other processes through the channel layer. It may lose any of them."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from channels.layers import get_channel_layer
from django.db import connection
from django.utils.crypto import salted_hmac

from conversation.frames import ActivityFrame

MAX_UNSENT_MESSAGES = 10_000
SEND_TIMEOUT_SECONDS = 2
REJOIN_SECONDS = 30  # membership of a group can expire, or go with a restart of Redis

logger = logging.getLogger(__name__)


class RelayMessage(msgspec.Struct, array_like=True):
    """Frames of one request. With none, it says that the principal's list of sessions has changed."""

    principal_id: int
    session_id: int = 0
    request_id: int = 0
    activity_to: list[str] = []
    frames: list[ActivityFrame] = []


class Relay:
    """Sends and receives RelayMessages on the channel layer."""

    def __init__(self, receive: Callable[[RelayMessage], None]) -> None:
        self._layer: Any = get_channel_layer()
        self._receive = receive
        # Sites that share a Redis must not hear each other: their ids would coincide.
        site = salted_hmac("matrix.relay", connection.settings_dict["NAME"], algorithm="sha256")
        self._group = f"matrix.{site.hexdigest()}"
        self._channel = ""
        self._unsent: deque[RelayMessage] = deque(maxlen=MAX_UNSENT_MESSAGES)
        self._has_unsent = asyncio.Event()
        self.is_healthy = True

    @property
    def is_configured(self) -> bool:
        """Whether the project has a channel layer."""
        return self._layer is not None

    def send(self, relay_message: RelayMessage) -> None:
        """Queue `relay_message` for the other processes, if the channel is open."""
        if self._channel:
            self._unsent.append(relay_message)
            self._has_unsent.set()

    async def run(self) -> None:
        """Join the group, then receive and publish until cancelled."""
        if self.is_configured:
            await asyncio.gather(*map(self._repeat_forever, (self._join_group, self._listen, self._publish)))

    async def _repeat_forever(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except Exception as error:
                if self.is_healthy:
                    logger.warning("The channel layer failed, so frames come from the log: %s", type(error).__name__)
                self.is_healthy = False
                await asyncio.sleep(1)

    async def _join_group(self) -> None:
        self._channel = self._channel or await self._layer.new_channel()
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            await self._layer.group_add(self._group, self._channel)
        for _ in range(REJOIN_SECONDS):
            self._has_unsent.set()  # an empty message, which shows whether the layer works
            await asyncio.sleep(1)
            if not self.is_healthy:
                return

    async def _listen(self) -> None:
        if not self._channel:
            return await asyncio.sleep(0.05)
        message = await self._layer.receive(self._channel)
        if message["sender"] != self._channel:
            for relay_message in msgspec.json.decode(message["posts"], type=list[RelayMessage]):
                self._receive(relay_message)
        return None

    async def _publish(self) -> None:
        await self._has_unsent.wait()
        self._has_unsent.clear()
        payload = msgspec.json.encode(list(self._unsent)).decode()
        self._unsent.clear()
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            await self._layer.group_send(
                self._group, {"type": "matrix.posts", "sender": self._channel, "posts": payload}
            )
        self.is_healthy = True
