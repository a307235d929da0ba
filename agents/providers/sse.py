"""Split a byte stream into the payloads of its server-sent events, one network read at a time."""

import json
import re
from codecs import BOM_UTF8
from contextlib import suppress

import msgspec

from agents.providers.base import ProviderError

MAX_EVENT_BYTES = 16 * 1024 * 1024  # far larger than any complete reply

_KEEP_ALIVE = re.compile(rb'\{\s*"type":\s*"(?:ping|keepalive)"')


class EventSplitter:
    """Incremental parser of a server-sent event stream."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Return the payloads of the events that `data` completes."""
        pending = self._pending
        if pending.endswith(b"\r"):
            del pending[-1]
            data = b"\r" + data
        if b"\r" in data:
            data = _normalize_line_endings(data)
        if pending:
            search_start = len(pending) - 1
            pending += data
            if len(pending) > MAX_EVENT_BYTES:
                raise ProviderError("The model's server sent an event that is too large to read.")
            if pending.find(b"\n\n", search_start) < 0:
                return []
            data = bytes(pending)
        *events, pending[:] = data.split(b"\n\n")
        return [
            payload
            for event in events
            if (payload := event[6:].strip() if event[:6] == b"data: " and 10 not in event else _parse_event(event))
        ]

    def end(self) -> list[bytes]:
        """Return the buffered payload, if any: a last event without its blank line, or a body that is plain JSON."""
        remainder = bytes(self._pending).removeprefix(BOM_UTF8).strip()
        payload = remainder if remainder.startswith(b"{") else _parse_event(remainder)
        return [payload] if payload else []


def is_keep_alive(payload: bytes) -> bool:
    """Return whether an event only keeps the connection open."""
    return _KEEP_ALIVE.match(payload) is not None


def _normalize_line_endings(data: bytes) -> bytes:
    """Replace CRLF and CR with LF. A trailing CR is kept, since the next read may start with its LF."""
    data = data.replace(b"\r\n", b"\n")
    return data[:-1].replace(b"\r", b"\n") + data[-1:]


def _parse_event(event: bytes) -> bytes:
    """Return the payload of `event`, which is empty for a comment or a ping."""
    name, data = b"", []
    for line in event.removeprefix(BOM_UTF8).split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":  # older llama.cpp
            return _wrap_error(value.strip())
    payload = b"\n".join(data).strip()
    if name == b"error":
        return _wrap_error(payload)
    return b"" if name == b"ping" else payload


def _wrap_error(body: bytes) -> bytes:
    """Return a payload whose `error` field is `body`, which may be JSON or plain text."""
    error = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        error = json.loads(error)
    return json.dumps({"error": error or "The stream sent an error event."}).encode()


class EventDecoder[T]:
    """Decodes JSON payloads to `event_type`."""

    def __init__(self, event_type: type[T]) -> None:
        self._event_type = event_type
        self._decode_strictly = msgspec.json.Decoder(event_type).decode

    def decode(self, payload: bytes) -> T:
        """Decode `payload`, leniently if strict decoding fails. Raise ProviderError if that fails too."""
        try:
            return self._decode_strictly(payload)
        except ValueError, RecursionError:
            return self._decode_leniently(payload)

    def _decode_leniently(self, payload: bytes) -> T:
        """Decode a `null` payload, a count sent as a string or a float, or half of a surrogate pair."""
        try:
            value = json.loads(payload.decode(errors="replace"), strict=False)
            return msgspec.convert({} if value is None else value, self._event_type, strict=False)
        except ValueError, RecursionError:
            raise ProviderError(
                "The model's server sent something unreadable. Try again, and check the base URL.",
                code="model_interrupted",
            ) from None
