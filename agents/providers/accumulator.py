"""A reply as it arrives: chunks in, clean deltas and one Reply out."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from agents.providers.base import Delta, ModelInput, Reply, Retraction
from agents.providers.errors import build_interrupted_error
from agents.providers.history import claim_id, is_json_object, sanitize_tool_name
from agents.providers.inline_reasoning import CLOSING_TAG, InlineReasoningParser
from agents.providers.pricing import PriceList, TokenCounts, calculate_usage
from conversation.entries import Entry, Part, ProviderData, Text, ToolCall
from conversation.text import clean_json, clean_text, estimate_tokens

MAX_TOKEN_COUNT = 20_000_000


def repair_surrogates(text: str) -> str:
    """Join surrogate pairs that arrived in halves, and clean the rest."""
    if text.isascii():
        return clean_text(text) if "\x00" in text else text
    return clean_text(text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace"))


class ChunkBuffer:
    """Text that arrives in chunks, any of which may end halfway through a surrogate pair."""

    def __init__(self) -> None:
        self.chunks: list[str] = []

    def drain(self, *, is_last: bool) -> str:
        """Return and remove the buffered text, except a trailing half of a pair."""
        text = "".join(self.chunks)
        self.chunks.clear()
        if not is_last and "\ud800" <= text[-1:] <= "\udbff":
            self.chunks.append(text[-1])
            text = text[:-1]
        return repair_surrogates(text)


@dataclass(slots=True)
class PartialCall:
    """A tool call that is still being streamed."""

    id: str
    name: str
    arguments: list[str] = field(default_factory=list)
    provider_fields: dict[str, Any] = field(default_factory=dict)


class StreamAccumulator:
    """A protocol's subclass fills the public attributes in `apply_payloads` and orders parts in `build_parts`."""

    def __init__(self, model: str, model_input: ModelInput) -> None:
        self.model = model
        self.model_input = model_input
        self.text_buffer = ChunkBuffer()
        self.reasoning_buffer = ChunkBuffer()
        self.calls: list[PartialCall] = []
        self.counts = TokenCounts()
        self.finished = False  # the model has said why it stopped
        self.truncated = False
        self.ended = False  # the server has sent its last event
        self.inline_parser: InlineReasoningParser | None = None
        self._text: list[str] = []
        self._reasoning: list[str] = []

    def enable_inline_reasoning(self, *, expects_untagged: bool = False) -> None:
        """Treat text that ends with `</think>` at the start of the reply as reasoning."""
        self.inline_parser = InlineReasoningParser(self._is_tag_quoted, expects_untagged=expects_untagged)

    def _is_tag_quoted(self) -> bool:
        """Return whether this turn's prompt or tool results mention the tag."""
        entries = reversed(self.model_input.entries)
        turn_entries = takewhile(lambda entry: entry.role != "assistant" or entry.calls, entries)
        return any(CLOSING_TAG[2:] in entry.content for entry in turn_entries)

    def apply_payloads(self, payloads: list[bytes]) -> None:
        """Take in the payloads of a provider's events."""
        raise NotImplementedError

    def drain_deltas(self, *, is_last: bool = False) -> list[Delta | Retraction]:
        """Return all that has arrived since the previous call, joined."""
        events: list[Delta | Retraction] = []
        if self.reasoning_buffer.chunks:
            events.append(Delta(self.reasoning_buffer.drain(is_last=is_last), thinking=True))
        text = self.text_buffer.drain(is_last=is_last)
        if parser := self.inline_parser:
            if events and events[0].text:
                parser.rule_out_untagged()
            events += parser.parse(text, is_last=is_last, is_complete=self.finished and not self.truncated)
        else:
            events.append(Delta(text))
        events = [event for event in events if event.text]
        for event in events:
            if isinstance(event, Retraction):
                self._text.clear()
            else:
                (self._reasoning if event.thinking else self._text).append(event.text)
        return events

    @property
    def reasoning(self) -> str:
        """The reasoning text so far."""
        return "".join(self._reasoning)

    def build_parts(self) -> Iterator[Part]:
        """Yield the reply's parts in order."""
        if self._text:
            yield Text("".join(self._text))
        yield from map(self.build_call, self.calls)

    def build_call(self, call: PartialCall) -> ToolCall:
        """Return `call` as a part. `build_reply` makes its id legal and unique."""
        arguments = repair_surrogates("".join(call.arguments)).strip()
        provider_data = self.build_provider_data(call.provider_fields)
        return ToolCall(call.id, sanitize_tool_name(call.name), arguments, provider_data=provider_data)

    def build_provider_data(self, fields: dict[str, Any], prefix_digest: str = "") -> ProviderData | None:
        """Return `fields` marked with this model's name, or None if there are none."""
        return ProviderData(self.model, clean_json(fields), prefix_digest) if fields else None

    def build_reply(self, prices: PriceList) -> Reply:
        """Return the whole reply, or raise ProviderError if the stream ended before the model did."""
        if not self.finished:
            raise build_interrupted_error()
        parts = list(self.build_parts())
        entry = Entry.from_parts("assistant", self._finalize_calls(parts) if self.calls else parts)
        # A count that no call could have is treated as missing: it would not fit the database, or any budget.
        counts = TokenCounts(*(count if 0 <= count <= MAX_TOKEN_COUNT else 0 for count in astuple(self.counts)))
        is_estimated = not (counts.input and counts.output)
        if not counts.input:
            counts.uncached = estimate_input_tokens(self.model_input)
        counts.output = counts.output or estimate_tokens(self.reasoning + _get_written_text(entry))
        return Reply(entry, calculate_usage(prices, counts), self.truncated, is_estimated)

    def _finalize_calls(self, parts: Iterable[Part]) -> Iterator[Part]:
        used_ids = {call.id for entry in self.model_input.entries if entry.structured_parts for call in entry.calls}
        for part in parts:
            if not isinstance(part, ToolCall):
                yield part
            elif not self.truncated or is_json_object(part.arguments):  # else the output limit fell inside it
                call_id = claim_id(part.id, used_ids, secrets.token_hex(5)[:9])
                yield replace(part, id=call_id, arguments=part.arguments or "{}")


def _get_written_text(entry: Entry) -> str:
    return entry.content + "".join(call.name + call.arguments for call in entry.calls)


def estimate_input_tokens(model_input: ModelInput) -> int:
    """Estimate the size of a whole request."""
    tools = msgspec.json.encode(model_input.tools).decode()
    return estimate_tokens(model_input.system + tools) + sum(entry.tokens for entry in model_input.entries)
