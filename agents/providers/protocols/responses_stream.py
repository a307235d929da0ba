"""Read a stream of OpenAI's Responses API."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agents.providers.accumulator import PartialCall, StreamAccumulator, repair_surrogates
from agents.providers.base import ModelInput
from agents.providers.errors import StreamError, build_refusal_error
from agents.providers.pricing import TokenCounts
from agents.providers.protocols.chat_stream import InputDetails
from agents.providers.sse import EventDecoder
from conversation.entries import Part, Reasoning, Text

REASONING_FIELDS = ("id", "summary", "content", "encrypted_content")
ITEM_TYPES_BY_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",  # the name on some compatible servers
    "response.function_call_arguments.delta": "function_call",
}
ITEM_TYPES_BY_DONE = {
    "response.output_text.done": "message",
    "response.refusal.done": "message",
    "response.function_call_arguments.done": "function_call",
}
FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class TokenUsage(msgspec.Struct, gc=False):
    """A response's token counts."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: InputDetails | None = None


class IncompleteDetails(msgspec.Struct, gc=False):
    """The reason why a response stopped early."""

    reason: str | None = None


class Response(msgspec.Struct, gc=False):
    """The response object in a stream's final event."""

    status: str | None = None
    output: list[dict[str, Any]] | None = None
    usage: TokenUsage | None = None
    incomplete_details: IncompleteDetails | None = None
    error: Any = None


class Event(msgspec.Struct, gc=False):
    """One event of the stream."""

    type: str | None = None
    output_index: int | None = None
    item_id: str | None = None
    summary_index: int | None = None
    delta: Any = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    object: Any = None
    item: dict[str, Any] | None = None
    response: Response | None = None
    code: Any = None
    message: Any = None
    error: Any = None


_decode_event = EventDecoder(Event).decode
_decode_response = EventDecoder(Response).decode


@dataclass(slots=True)
class _Item:
    fields: dict[str, Any]  # as the latest event gave the item
    index: int | None = None
    chunks: list[str] = field(default_factory=list)  # of its text, reasoning or arguments
    is_done: bool = False

    def matches(self, index: int | None, item_id: str | None) -> bool:
        """Return whether an event with `index` and `item_id`, of which either may be missing, is for this item."""
        if index is not None and self.index is not None:
            return index == self.index and not self.is_done
        return item_id == self.fields["id"] if item_id and self.fields.get("id") else not self.is_done


class ResponsesAccumulator(StreamAccumulator):
    """Builds a reply from Responses API events."""

    def __init__(self, model: str, model_input: ModelInput) -> None:
        super().__init__(model, model_input)
        self._items: list[_Item] = []
        self._items_by_key: dict[tuple[str, int | None, str | None], _Item] = {}

    def apply_payloads(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            if payload == b"[DONE]":  # from a gateway
                continue
            event = _decode_event(payload)
            if item_type := ITEM_TYPES_BY_DELTA.get(event.type or ""):
                self._append(self._get_item(event, item_type, event.item_id), event.delta)
            elif event.type in FINAL_EVENTS or event.object == "response":  # the latter is a body that is not a stream
                self._finish(event.type, event.response or _decode_response(payload))
                return
            else:
                self._apply_event(event)

    def _apply_event(self, event: Event) -> None:
        if fields := event.item:
            item_id = fields.get("id") or fields.get("call_id")
            item = self._get_item(event, str(fields.get("type")), str(item_id) if item_id else None)
            self._update_item(item, fields, event.type == "response.output_item.done")
        elif item_type := ITEM_TYPES_BY_DONE.get(event.type or ""):
            self._complete_text(
                self._get_item(event, item_type, event.item_id), event.text or event.refusal or event.arguments
            )
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self._append(self._get_item(event, "reasoning", event.item_id), "\n\n")
        elif event.type == "error" or event.error:
            raise StreamError(event.error or {"code": event.code, "message": event.message})

    def _get_item(self, event: Event, item_type: str, item_id: str | None) -> _Item:
        """Return the item that `event` belongs to. Servers omit or reuse the index, and omit or change the id."""
        key = (item_type, event.output_index, item_id)
        if item := self._items_by_key.get(key):
            return item
        if event.type != "response.output_item.added":
            candidates = reversed(self._list_items(item_type))
            item = next((candidate for candidate in candidates if candidate.matches(event.output_index, item_id)), None)
        if not item:
            self._items.append(item := _Item({"type": item_type, "id": item_id}, event.output_index))
        self._items_by_key[key] = item
        return item

    def _list_items(self, item_type: object) -> list[_Item]:
        return [item for item in self._items if item.fields["type"] == item_type]

    def _append(self, item: _Item, text: object) -> None:
        if not (isinstance(text, str) and text):
            return
        item.chunks.append(text)
        if item.fields["type"] == "message":
            self.text_buffer.chunks.append(text)
        elif item.fields["type"] == "reasoning":
            self.reasoning_buffer.chunks.append(text)

    def _complete_text(self, item: _Item, text: object) -> None:
        """Append the end of `text`, the item's whole content, that its deltas did not deliver."""
        received = "".join(item.chunks)
        if isinstance(text, str) and text.startswith(received):
            self._append(item, text[len(received) :])

    def _update_item(self, item: _Item, fields: dict[str, Any], is_done: bool) -> None:
        item.fields = item.fields | {name: value for name, value in fields.items() if value is not None}
        item.is_done = is_done
        if is_done:
            self._complete_text(item, _get_item_text(item.fields))

    def _apply_final_output(self, output: list[dict[str, Any]]) -> None:
        """Take from `output` the item types that were not streamed, and the items that had no `done` event."""
        streamed = {item_type: self._list_items(item_type) for item_type in ITEM_TYPES_BY_DELTA.values()}
        for item_type, items in streamed.items():
            final_items = [fields for fields in output if fields.get("type") == item_type]
            if len(items) == len(final_items):
                for item, fields in zip(items, final_items, strict=True):
                    if not item.is_done:
                        self._update_item(item, fields, is_done=True)
        for index, fields in enumerate(output):
            if streamed.get(str(fields.get("type"))) == []:
                self._items.insert(index, item := _Item(fields))
                self._update_item(item, fields, is_done=True)

    def _finish(self, event_type: str | None, response: Response) -> None:
        if event_type == "response.failed" or response.status in ("failed", "cancelled"):
            raise StreamError(response.error or f"The response ended with the status {response.status or 'failed'!r}.")
        if not event_type and response.status in ("queued", "in_progress"):
            return
        self._apply_final_output(response.output or [])
        if response.incomplete_details and response.incomplete_details.reason == "content_filter":
            raise build_refusal_error()
        usage = response.usage or TokenUsage()
        details = usage.input_tokens_details or InputDetails()
        counts = (usage.input_tokens, usage.output_tokens, details.cached_tokens, details.cache_write_tokens)
        self.counts = TokenCounts.from_totals(*(count or 0 for count in counts))
        self.calls = [_build_partial_call(item) for item in self._list_items("function_call")]
        self.finished = self.ended = True
        self.truncated = event_type == "response.incomplete" or response.status == "incomplete"

    def build_parts(self) -> Iterator[Part]:
        calls = iter(self.calls)
        for item in self._items:
            text = repair_surrogates("".join(item.chunks))
            match item.fields["type"]:
                case "message" if text:
                    yield Text(text, provider_data=self.build_provider_data(_pick_fields(item, "id", "phase")))
                case "reasoning" if item.is_done:  # until then, its encrypted content may be partial
                    yield Reasoning(text, provider_data=self.build_provider_data(_pick_fields(item, *REASONING_FIELDS)))
                case "function_call":
                    yield self.build_call(next(calls))


def _pick_fields(item: _Item, *names: str) -> dict[str, Any]:
    return {name: item.fields[name] for name in names if item.fields.get(name)}


def _build_partial_call(item: _Item) -> PartialCall:
    fields = item.fields
    arguments = [_get_item_text(fields)] if item.is_done and fields.get("arguments") else item.chunks
    return PartialCall(
        str(fields.get("call_id") or ""), str(fields.get("name") or ""), arguments, _pick_fields(item, "id")
    )


def _get_item_text(fields: dict[str, Any]) -> str:
    if isinstance(arguments := fields.get("arguments"), dict):
        return msgspec.json.encode(arguments).decode()
    if fields["type"] == "function_call":
        return str(arguments or "")
    blocks = fields.get("summary") or fields.get("content")
    if not isinstance(blocks, list):
        return blocks if isinstance(blocks, str) else ""
    texts = (block.get("text") or block.get("refusal") for block in blocks if isinstance(block, dict))
    return "".join(text for text in texts if isinstance(text, str))
