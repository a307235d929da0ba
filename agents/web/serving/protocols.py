"""daphne's HTTP and websocket protocols, with limits on the memory that one client can use."""

import asyncio
import io
import json
import weakref
from collections.abc import Awaitable, Callable
from typing import IO, Any

from daphne import http_protocol, ws_protocol

from agents.web.serving import backlog, limits
from conversation.errors import TooLarge

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]

CHUNK_BYTES = 2**20
LINGER_SECONDS = 5


class Request(http_protocol.WebRequest):  # type: ignore[misc]
    """An HTTP request that rejects an oversized body as it arrives, and keeps a large body on disk."""

    content: IO[bytes]
    is_rejected = False
    spooled_body: IO[bytes] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "parsePOSTFormSubmission": False})  # Django parses forms.

    def gotLength(self, length: int | None) -> None:
        """Select the body limit for the path, and reject the request if the declared `length` exceeds it."""
        is_upload = self.channel._path.partition(b"?")[0].endswith(limits.UPLOAD_PATH)
        self.max_body_bytes = limits.MAX_UPLOAD_BYTES if is_upload else limits.MAX_BODY_BYTES
        super().gotLength(length)
        if length and length > self.max_body_bytes:
            self.requestHeaders.removeHeader(b"Expect")
            self.reject_oversized_body()

    def handleContentChunk(self, data: bytes) -> None:
        """Append `data` to the body, or reject the request if the body would exceed its limit."""
        if self.is_rejected:
            return
        if self.content.tell() + len(data) > self.max_body_bytes:
            self.reject_oversized_body()
        else:
            super().handleContentChunk(data)

    def reject_oversized_body(self) -> None:
        """Send a 413 response, and abort the connection after LINGER_SECONDS."""
        self.is_rejected = True
        body = json.dumps(TooLarge(f"The body is over the limit of {self.max_body_bytes // 2**20} MiB.").to_dict())
        self.transport.write(
            b"HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (len(body), body.encode())
        )
        # Closing while the client is still sending would reset the connection before it reads the response.
        asyncio.get_running_loop().call_later(LINGER_SECONDS, self.transport.abortConnection)

    def process(self) -> None:
        """Pass the complete request to the application, unless it was rejected."""
        if self.is_rejected:
            self.transport.loseConnection()
            return
        if not isinstance(self.content, io.BytesIO):  # daphne would read all of it into memory.
            self.spooled_body, self.content = self.content, io.BytesIO()
        super().process()
        if self.transport is None:
            # After a websocket upgrade, daphne leaves a reference cycle between the request and its channel.
            self.channel.requests.remove(self)

    def finish(self) -> None:
        """Finish the response, and count its unsent bytes toward the server's limit."""
        if self.transport:
            backlog.enforce_unsent_limit(self.transport)
        super().finish()

    async def receive(self, daphne_receive: Receive) -> Message:
        """Return the next ASGI message: a chunk of the spooled body if any remains, or else daphne's message."""
        if self.spooled_body:
            if chunk := await asyncio.to_thread(self.spooled_body.read, CHUNK_BYTES):
                return {"type": "http.request", "body": chunk, "more_body": True}
            self.spooled_body.close()
            self.spooled_body = None
        return await daphne_receive()  # Its first message marks the end of the body.


class WebSocket(ws_protocol.WebSocketProtocol):  # type: ignore[misc]
    """A websocket that pauses reading while its client sends faster than the consumer processes."""

    is_paused = False

    def connectionMade(self) -> None:
        """Set up the connection so that it is freed on close, without a full garbage collection."""
        super().connectionMade()
        self.is_closed.addCallback(lambda _self: None)  # The result would form a reference cycle with this protocol.

    def onMessage(self, payload: bytes, isBinary: bool) -> None:
        """Queue the message, and pause reading if the queue has reached MAX_UNREAD_MESSAGES."""
        super().onMessage(payload, isBinary)
        if self.application_queue.qsize() >= limits.MAX_UNREAD_MESSAGES:
            self.is_paused = True
            self.transport.pauseProducing()

    async def receive(self, daphne_receive: Receive) -> Message:
        """Return the next ASGI message, and resume reading if the queue is empty."""
        if self.is_paused and self.application_queue.empty():
            self.is_paused = False
            self.transport.resumeProducing()
        return await daphne_receive()


class HTTPFactory(http_protocol.HTTPFactory):  # type: ignore[misc]
    """Creates HTTP channels that use this module's `Request`."""

    def buildProtocol(self, addr: Any) -> Any:
        """Return a channel for a new connection. It responds with 400 to an overlong request line."""
        channel = super().buildProtocol(addr)
        channel.requestFactory = Request
        http_channel: Any = weakref.proxy(channel._channel)
        # By default, Twisted disconnects without a response.
        http_channel.lineLengthExceeded = lambda line: http_channel._respondToBadRequestAndDisconnect()
        return channel

    def log(self, request: Request) -> None:
        """Do nothing. Twisted would format an access log line for each request, which daphne then discards."""
