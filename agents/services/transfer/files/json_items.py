"""Read the items of a JSON array, of JSON Lines, or of an array inside an envelope such as a Mem0 page."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import ijson

from agents.services.transfer.files.lines import LineReader
from agents.services.transfer.sources.facts import CONTENT_NAMES, normalize_field_name
from conversation.errors import Invalid

MAX_DEPTH = 100
ENVELOPE_KEYS = {"results", "memories", "conversations"}

_CHUNK_LENGTH = 2**18
_SURROGATE_PAIR_LENGTH = len(r"\ud83d\ude00")
_ESCAPE = re.compile(r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w|u0000))")


def read_items(reader: LineReader) -> Iterator[tuple[str, Any]]:
    """Yield `(position, item)` for each item, parsing incrementally. Raise `Invalid` on malformed JSON."""
    builder = _ItemBuilder(reader)
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    try:
        for chunk in _replace_invalid_escapes(reader.read_chunks(_CHUNK_LENGTH)):
            parser.send(chunk.encode())
            yield from builder.consume_events(events)
        parser.close()
    except SystemError, ArithmeticError:  # ijson raises these on thousands of digits; its events are then unsafe
        raise Invalid(f"line {reader.line_number}: a number is too large.") from None
    except (ijson.JSONError, ValueError) as error:
        builder.consume_events(events)
        position, detail = builder.format_position(), _format_parse_error(error)
        raise Invalid(f"line {reader.line_number}: the JSON is damaged in {position}: {detail}") from None
    yield from builder.consume_events(events)


def _format_parse_error(error: Exception) -> str:
    """Convert an ijson error to a one-line description with an excerpt of the input."""
    message = error.args[0]  # bytes, when the excerpt in it splits a character
    problem, _, rest = (message.decode(errors="ignore") if isinstance(message, bytes) else message).partition("\n")
    if "premature EOF" in problem:
        return "the file ends too early."
    excerpt = rest.partition("\n")[0].strip()
    return problem.split(": ", 1)[-1].rstrip(".") + (f", near `{excerpt}`." if excerpt else ".")


def _replace_invalid_escapes(chunks: Iterable[str]) -> Iterator[str]:
    """Replace escaped NULs and lone surrogates with U+FFFD, because the parser corrupts or rejects them."""
    remainder, safe_length = "", 0

    def replace_escape(escape: re.Match[str]) -> str:
        nonlocal safe_length
        if escape.start() >= safe_length:
            return escape[0]
        safe_length = max(safe_length, escape.end())
        return r"\ufffd" if escape[1] else escape[0]

    for chunk in chunks:
        text = remainder + chunk
        # An escape at the end may be completed by the next chunk.
        safe_length = len(text) if text[-1] == "\n" else max(len(text) - _SURROGATE_PAIR_LENGTH, 0)
        replaced = _ESCAPE.sub(replace_escape, text)
        remainder = text[safe_length:]
        if safe_length:
            yield replaced[:safe_length]
    safe_length = len(remainder)
    yield _ESCAPE.sub(replace_escape, remainder) + " "


class _ItemBuilder:
    """Builds one item at a time from parser events.

    `ijson.items` cannot replace this. It takes one prefix for the whole file, while each line of JSON Lines may be an
    item or an envelope. It also has no depth limit, and its memory grows with the square of the depth: 20 kB of
    brackets raise the peak RSS by over 200 MiB in ijson 3.6.
    """

    def __init__(self, reader: LineReader) -> None:
        self.reader = reader
        self.stack: list[Any] = []  # open containers; None marks the array whose items are yielded
        self.current_key = ""
        self.is_in_envelope = False
        self.item_count = 0
        self.item_start_line = 0

    def format_position(self) -> str:
        """Return the index and first line of the current item, for error messages."""
        return f"item {self.item_count + 1} (line {self.item_start_line or self.reader.line_number})"

    def consume_events(self, events: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Process and clear `events`, and return the items that they complete."""
        items: list[tuple[str, Any]] = []
        stack = self.stack
        for event, value in events:
            if event == "map_key":
                self.current_key = value
            elif event == "end_map" or event == "end_array":
                container = stack.pop()
                if container is not None and (stack[-1] is None if stack else not self._is_envelope(container)):
                    items.append(self._finish_item(container))
            elif event == "start_map" or event == "start_array":
                self._open_container({} if event == "start_map" else [])
            elif not self._attach_to_parent(value := float(value) if type(value) is Decimal else value):
                items.append(self._finish_item(value))
        events.clear()
        return items

    def _is_envelope(self, container: dict[str, Any]) -> bool:
        return self.is_in_envelope and not any(normalize_field_name(key) in CONTENT_NAMES for key in container)

    def _attach_to_parent(self, value: Any) -> bool:
        """Add `value` to the innermost open container. Return False if it has none and is therefore an item."""
        parent = self.stack[-1] if self.stack else None
        if type(parent) is dict:
            parent[self.current_key] = value
        elif parent is not None:
            parent.append(value)
        return parent is not None

    def _open_container(self, container: Any) -> None:
        depth = len(self.stack)
        if (
            depth < 2
            and type(container) is list
            and (not depth or (self.stack[0] is not None and self.current_key in ENVELOPE_KEYS))
        ):
            container, self.is_in_envelope = None, True
        elif depth >= MAX_DEPTH:
            raise Invalid(f"{self.format_position()}: it is nested more than {MAX_DEPTH} deep.")
        elif not self._attach_to_parent(container):
            self.item_start_line, self.is_in_envelope = self.reader.line_number, bool(depth)
        self.stack.append(container)

    def _finish_item(self, item: Any) -> tuple[str, Any]:
        position = self.format_position()
        self.item_count += 1
        self.item_start_line = self.reader.item_length = 0
        return position, item
