"""Streaming responses that apply backpressure, and that end when the caller's credential expires."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, nullcontext
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse

from agents.policy.identity import Credential
from agents.runtime.lifecycle import get_runtime
from agents.web.websocket.outbox import CONGESTED_BYTES

Chunks = AsyncGenerator[bytes]

# A client that is still congested after all of these intervals is disconnected.
DRAIN_POLL_INTERVALS_SECONDS = (0.002, 0.01, 0.05, 0.2, *[1] * 60)


def build_event_stream_response(request: HttpRequest, events: Chunks) -> StreamingHttpResponse:
    """Return a streaming response for `events`, which are encoded server-sent events."""
    return build_streaming_response(request, events, "text/event-stream", {"Cache-Control": "no-cache"})


def build_streaming_response(
    request: HttpRequest, chunks: Chunks, content_type: str, headers: Mapping[str, Any]
) -> StreamingHttpResponse:
    """Return an unbuffered response that sends `chunks` no faster than the client reads them."""
    all_headers = {"X-Accel-Buffering": "no", **headers}  # Disables nginx's response buffering.
    return StreamingHttpResponse(
        _StreamConnection(request).apply_backpressure(chunks), content_type=content_type, headers=all_headers
    )


class _StreamConnection:
    """The client connection of one streaming response."""

    def __init__(self, request: HttpRequest) -> None:
        self.credential: Credential = vars(request)["credential"]
        self._backlog = getattr(request, "scope", {}).get("extensions", {}).get("matrix.backlog", {})
        self._is_closed = False

    async def close_connection(self, code: int = 0) -> None:
        """End the stream, aborting the connection if the server can, so that a truncated body does not look whole."""
        self._is_closed = True
        self._backlog.get("abort", lambda: None)()

    async def apply_backpressure(self, chunks: Chunks) -> AsyncIterator[bytes]:
        """Yield `chunks`, pausing while the client is congested, because daphne buffers unsent data without limit."""
        runtime = get_runtime()
        with runtime.sockets.track_stream(self) if runtime else nullcontext():
            async with aclosing(chunks):
                async for chunk in chunks:
                    await self._wait_for_drain()
                    if self._is_closed:
                        return
                    yield chunk

    async def _wait_for_drain(self) -> None:
        """Wait until at most CONGESTED_BYTES are unsent. On timeout, close the connection."""
        for interval_seconds in DRAIN_POLL_INTERVALS_SECONDS:
            if self._backlog.get("pending", lambda: 0)() <= CONGESTED_BYTES:
                return
            await asyncio.sleep(interval_seconds)
        await self.close_connection()
