"""A server that sends exactly the bytes that a test specifies, and helpers that encode them."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import web

from agents.providers.base import ModelInput, ProviderError, Reply, Retraction, ToolSpec
from agents.testing.model import Pause
from agents.testing.model_server import LoopbackServer
from conversation.entries import Entry, Text, ToolCall, ToolResult

KEY = "the-secret-key"
FIND = ToolSpec("find", "Find an order.", {"type": "object", "properties": {"number": {"type": "integer"}}})
HELLO = ModelInput("Be brief.", [Entry("user", "Hello")], [FIND])
DONE = b"data: [DONE]\n\n"
CLOSE_CONNECTION = object()


@dataclass
class ErrorResponse:
    """An HTTP response that is not a stream."""

    status: int
    body: object
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


class WireServer(LoopbackServer):
    """Sends `responses` in order and repeats the last.

    A response is an ErrorResponse, or a list of bytes to write, pauses and CLOSE_CONNECTION.
    """

    def __init__(self):
        self.responses, self.bodies, self.requests, self.peers = [], [], [], set()
        self.client_disconnected = Pause()

    async def handle(self, request):
        """Record the request and send the next response."""
        self.bodies.append(await request.json())
        self.requests.append(request)
        self.peers.add(request.transport.get_extra_info("peername"))
        scripted = self.responses.pop(0) if len(self.responses) > 1 else self.responses[0]
        if isinstance(scripted, ErrorResponse):
            text = scripted.body if isinstance(scripted.body, str) else json.dumps(scripted.body)
            return web.Response(text=text, status=scripted.status, headers=scripted.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        for write in scripted:
            if isinstance(write, Pause):
                await self._wait_for_release(write)
            elif write is CLOSE_CONNECTION:
                request.transport.close()
            else:
                await response.prepare(request)
                await response.write(write)
                await asyncio.sleep(0.002)  # so that the client reads it on its own
        return response

    async def _wait_for_release(self, pause):
        try:
            await pause.hold()
        except asyncio.CancelledError:
            self.client_disconnected.release()
            raise


def encode_event(payload):
    """Encode `payload` as a server-sent event."""
    return f"data: {json.dumps(payload)}\n\n".encode()


def encode_chunk(finish_reason=None, **delta):
    """Encode a Chat Completions chunk with the fields of `delta`."""
    return encode_event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def encode_call_chunk(name=None, arguments=None, **fields):
    """Encode a Chat Completions chunk with a fragment of a tool call."""
    return encode_chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


STOP = encode_chunk("stop") + DONE


def build_call_entry(*calls, content=""):
    """Return an assistant entry with `calls`, each a tuple of id, name and arguments."""
    return Entry.from_parts("assistant", [*([Text(content)] if content else []), *(ToolCall(*call) for call in calls)])


def build_result_entry(call_id, content="{}", failed=False):
    """Return a tool result entry."""
    return Entry.from_parts("tool", [ToolResult(call_id, content, failed)])


@dataclass
class Outcome:
    """The deltas of one stream, and its reply or error."""

    deltas: list = field(default_factory=list)
    reply: object = None
    error: object = None

    @property
    def text(self):
        return "".join(delta.text for delta in self.deltas if not delta.thinking)

    @property
    def thinking(self):
        return "".join(delta.text for delta in self.deltas if delta.thinking)

    @property
    def calls(self):
        return [(call.name, call.arguments) for call in self.reply.entry.calls]


async def consume_stream(provider, model_input=HELLO):
    """Read a stream to its end, check that its deltas add up to its reply, and return the Outcome."""
    outcome = Outcome()
    try:
        async for item in provider.stream(model_input):
            if isinstance(item, Retraction):
                assert item.text == outcome.text
                outcome.deltas = [delta for delta in outcome.deltas if delta.thinking]
            elif isinstance(item, Reply):
                outcome.reply = item
                assert item.entry.content == outcome.text
            else:
                outcome.deltas.append(item)
    except ProviderError as error:
        outcome.error = error
    assert (outcome.reply is None) != (outcome.error is None)
    return outcome
