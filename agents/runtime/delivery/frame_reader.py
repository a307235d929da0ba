"""One request's frames as an async iterator, for blocking calls, SSE and actors' inboxes."""

import asyncio
from collections.abc import AsyncGenerator

from agents.runtime.delivery.followers import Followers
from agents.runtime.delivery.inbox import Inbox
from conversation.frames import ActivityFrame, build_accepted_frame
from conversation.models import Request


class _Collector(Inbox):
    def __init__(self, principal_id: int) -> None:
        super().__init__(principal_id)
        self.frames: list[ActivityFrame] = []
        self.updated = asyncio.Event()

    def deliver(self, frame: ActivityFrame) -> None:
        self.frames.append(frame)
        self.updated.set()

    def on_request_ended(self) -> None:
        self.updated.set()


async def read_batches(
    followers: Followers, request: Request, after: int = -1, *, quiet_seconds: float = 15
) -> AsyncGenerator[list[ActivityFrame]]:
    """Yield the frames after `after`, up to the terminal one. An empty batch means that `quiet_seconds` passed."""
    inbox = _Collector(request.principal_id)
    try:
        followers.replay(inbox, request.pk, build_accepted_frame(request), after)
        while inbox.frames or inbox.cursors:
            if not inbox.frames:
                inbox.updated.clear()
                timer = asyncio.get_running_loop().call_later(quiet_seconds, inbox.updated.set)
                await inbox.updated.wait()
                timer.cancel()
            batch, inbox.frames = inbox.frames, []
            yield batch
    finally:
        followers.drop(inbox, request.pk)
