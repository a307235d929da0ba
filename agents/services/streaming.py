"""Stream one request's frames in any process, for blocking calls, SSE and the terminal client."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from agents.core.threads import spawn_task
from agents.runtime.delivery.followers import Followers
from agents.runtime.delivery.frame_reader import read_batches
from agents.runtime.lifecycle import get_runtime
from conversation.frames import ActivityFrame
from conversation.models import Request


async def follow_batches(
    request: Request, after_seq: int = -1, *, idle_seconds: float = 15
) -> AsyncGenerator[list[ActivityFrame]]:
    """Yield batches of the frames whose `seq` exceeds `after_seq`, up to the terminal frame.

    An empty batch means that `idle_seconds` passed without a frame.
    """
    runtime = get_runtime()
    followers = runtime.hub.followers if runtime else Followers(relayed=False)
    polling_task = None if runtime else spawn_task(followers.catching_up.run())
    try:
        async with aclosing(read_batches(followers, request, after_seq, quiet_seconds=idle_seconds)) as batches:
            async for batch in batches:
                yield batch
    finally:
        if polling_task:
            polling_task.cancel()


async def follow_request(request: Request, after_seq: int = -1) -> AsyncGenerator[ActivityFrame]:
    """Yield the frames of `follow_batches` one at a time."""
    async with aclosing(follow_batches(request, after_seq)) as batches:
        async for batch in batches:
            for frame in batch:
                yield frame
