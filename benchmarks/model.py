"""The mock model for all servers. It implements OpenAI's streaming protocol with little CPU, as cores are shared.

Run as `python -m benchmarks.model PORT`. The last prompt's directive controls the reply: see `benchmarks.script`.
"""

import asyncio
import json
import re
import sys
import time

import uvloop

from benchmarks.script import (
    DELTAS_PER_SECOND,
    DIRECTIVE_PREFIX,
    REPLY_CHUNKS,
    REPLY_WORD_COUNT,
    SYSTEM_PROMPT,
    TOOL_NAME,
    Directive,
)

RESPONSE_HEADERS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"

_CONTENT_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
_TOOL_NAME = re.compile(rb'"name": ?"([\w-]*%b)"' % TOOL_NAME.encode())


def encode_http_chunk(data: str) -> bytes:
    """Encode `data` as one server-sent event in one HTTP chunk."""
    return f"{len(data) + 8:x}\r\ndata: {data}\n\n\r\n".encode()


def encode_event(**fields: object) -> bytes:
    """Encode a completion chunk with `fields`."""
    chunk = {"id": "chatcmpl-bench", "object": "chat.completion.chunk", "created": 1, "model": "bench", **fields}
    return encode_http_chunk(json.dumps(chunk, separators=(",", ":")))


def encode_delta(finish_reason: str | None = None, **delta_fields: object) -> bytes:
    """Encode a completion chunk whose delta is `delta_fields`."""
    return encode_event(choices=[{"index": 0, "delta": delta_fields, "finish_reason": finish_reason}])


def encode_stream_end(reason: str) -> bytes:
    """Encode the finish reason, the usage and the stream terminator."""
    usage = {"prompt_tokens": 100, "completion_tokens": REPLY_WORD_COUNT, "total_tokens": 100 + REPLY_WORD_COUNT}
    return encode_delta(reason) + encode_event(choices=[], usage=usage) + encode_http_chunk("[DONE]") + b"0\r\n\r\n"


def encode_reply(words: list[str]) -> list[bytes]:
    """Encode a response as one write per word, each a separate event and HTTP chunk."""
    writes = [encode_delta(content=word) for word in words]
    writes[0] = RESPONSE_HEADERS + encode_delta(role="assistant", content="") + writes[0]
    writes[-1] += encode_stream_end("stop")
    return writes


def encode_tool_call(name: str) -> bytes:
    """Encode a complete response that calls the tool `name`."""
    function = {"name": name, "arguments": '{"number": 7}'}
    call = {"index": 0, "id": f"call_{time.monotonic_ns()}", "type": "function", "function": function}
    return RESPONSE_HEADERS + encode_delta(role="assistant", tool_calls=[call]) + encode_stream_end("tool_calls")


ENCODED_REPLIES = [encode_reply(words) for words in REPLY_CHUNKS]


class ModelProtocol(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.loop = asyncio.get_running_loop()
        self.buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        body_offset = self.buffer.find(b"\r\n\r\n") + 4
        length_match = _CONTENT_LENGTH.search(self.buffer, 0, body_offset)
        if length_match and len(self.buffer) >= body_offset + int(length_match[1]):
            body, self.buffer = bytes(self.buffer), bytearray()
            self.handle_request(body)

    def handle_request(self, body: bytes) -> None:
        """Respond as the last directive in `body` specifies."""
        directive_offset = body.rfind(DIRECTIVE_PREFIX.encode())
        directive = Directive.parse(body[directive_offset : directive_offset + 60].decode(errors="replace"))
        if directive is None or SYSTEM_PROMPT.encode() not in body:
            self.send_text('{"facts": []}')  # the response to Matrix's background jobs
        elif (
            directive.min_previous_turns and (reply_count := body.count(b'"assistant"')) < directive.min_previous_turns
        ):
            self.send_text(f"Only {reply_count} of {directive.min_previous_turns} earlier turns were sent.")
        elif body.count(b'"tool_call_id"', directive_offset) < directive.tool_call_count:
            name = _TOOL_NAME.search(body)
            self.transport.write(encode_tool_call(name[1].decode() if name else TOOL_NAME))
        elif directive.paced:
            self.send_paced(ENCODED_REPLIES[directive.reply_index], 0, time.monotonic())
        else:
            # Send the first word separately, so that time to first token excludes reading the rest.
            self.transport.write(ENCODED_REPLIES[directive.reply_index][0])
            self.loop.call_later(0.001, self.send_remainder, ENCODED_REPLIES[directive.reply_index])

    def send_text(self, text: str) -> None:
        """Send `text` as a complete response."""
        self.transport.write(b"".join(encode_reply([text])))

    def send_remainder(self, writes: list[bytes]) -> None:
        """Send all of `writes` except the first."""
        if not self.transport.is_closing():
            self.transport.write(b"".join(writes[1:]))

    def send_paced(self, writes: list[bytes], index: int, start_time: float) -> None:
        """Send `writes[index]`, and schedule the next write at `DELTAS_PER_SECOND`."""
        if self.transport.is_closing():
            return
        self.transport.write(writes[index])
        if (index := index + 1) < len(writes):
            self.loop.call_later(
                start_time + index / DELTAS_PER_SECOND - time.monotonic(), self.send_paced, writes, index, start_time
            )


async def run_server(port: int) -> None:
    """Serve on loopback `port` until the process is killed."""
    server = await asyncio.get_running_loop().create_server(ModelProtocol, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(run_server(int(sys.argv[1])))
