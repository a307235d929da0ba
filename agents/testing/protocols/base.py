"""The interface that each protocol implements, and the parts that all of them use."""

import hashlib
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agents.providers.base import ModelInput, ToolSpec
from agents.testing.model import Call, Fail, Output, Think
from conversation.entries import Entry, Usage
from conversation.text import estimate_tokens

type Json = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")


class Refusal(Exception):
    """A request violates a vendor's rule. `param` and `code` fill the error fields of the same names."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.message, self.param, self.code, self.status = message, param, code, status


@dataclass(frozen=True)
class TokenCounts:
    input: int = 0  # includes cache_read and cache_write
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0  # includes reasoning
    reasoning: int = 0


class Exchange(ABC):
    """One request and its streamed response, in one protocol."""

    terminator = ""  # written after the last event of a complete stream

    def __init__(self, body: Json, headers: Mapping[str, str]) -> None:
        self.body, self.headers = body, headers
        self.model = str(body.get("model", ""))
        self.call_count = 0
        self.scripted_usage: Usage | None = None
        self._prompt_counts: TokenCounts | None = None
        self._output: list[str] = []
        self._reasoning: list[str] = []

    @abstractmethod
    def parse_request(self) -> ModelInput:
        """Return the request as a script sees it, or raise `Refusal`."""

    @abstractmethod
    def format_error(self, error: Refusal) -> Any:
        """Return the JSON body of an HTTP error response."""

    @abstractmethod
    def _count_prompt(self, cache: set[str]) -> TokenCounts | None:
        """Read and update `cache`, and return the input token counts; None if the model has no known vendor."""

    @abstractmethod
    def _emit_start(self) -> Iterator[Json]:
        """Yield the events that precede all output."""

    @abstractmethod
    def _emit_output(self, output: Output) -> Iterator[Json]:
        """Yield the events for one output of the script."""

    def encode_start(self, cache: set[str]) -> str:
        """Apply the request to the prompt `cache`, and return the stream's opening events."""
        self._prompt_counts = self._count_prompt(cache)
        return "".join(map(self._encode_event, self._emit_start()))

    def encode_output(self, output: Output) -> str:
        """Return the server-sent events for `output`, and add it to the token counts."""
        match output:
            case str():
                self._output.append(output)
            case Think():
                self._reasoning.append(output.text)
            case Call():
                self._output.append(output.name + output.text)
                self.call_count += 1
            case Usage():
                self.scripted_usage = output
        return "".join(map(self._encode_event, self._emit_output(output)))

    def _encode_event(self, event: Json) -> str:
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    def _count_tokens(self) -> TokenCounts | None:
        """Return the script's usage if it gave one, else the simulated usage of a vendor's model."""
        reasoning = estimate_tokens("".join(self._reasoning)) if self._reasoning else 0
        if usage := self.scripted_usage:
            reasoning = min(reasoning, usage.output_tokens)
            return TokenCounts(usage.input_tokens, usage.cached_tokens, output=usage.output_tokens, reasoning=reasoning)
        if self._prompt_counts is None:
            return None
        output = estimate_tokens("".join(self._output)) + reasoning
        return replace(self._prompt_counts, output=output, reasoning=reasoning)


def convert_failure(failure: Fail) -> Refusal:
    """Return a script's `Fail` step as the error type that the protocols format."""
    return Refusal(failure.message, status=failure.status)


def build_input(entries: list[Entry], tools: list[ToolSpec], max_tokens: int | None) -> ModelInput:
    """Build a script's input. A leading system entry becomes `system`; later ones are omitted."""
    system = entries[0].content if entries and entries[0].role in SYSTEM_ROLES else ""
    return ModelInput(system, [entry for entry in entries if entry.role not in SYSTEM_ROLES], tools, max_tokens)


def get_blocks(content: str | list[Json] | None, text_type: str = "text") -> list[Json]:
    """Return `content` as a list of blocks. A string is shorthand for one block of type `text_type`."""
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content or []


def join_text(content: str | list[Json] | None) -> str:
    """Return the text blocks of `content`, one per line."""
    return "\n".join(block["text"] for block in get_blocks(content) if "text" in block)


def omit_keys(value: Json, *keys: str) -> Json:
    """Return a copy of `value` without `keys` and without null fields."""
    return {key: item for key, item in value.items() if key not in keys and item is not None}


def find_unknown_key(value: Json, known_keys: Iterable[str]) -> str | None:
    """Return the first key of `value`, in sort order, that is not in `known_keys`."""
    return min(value.keys() - known_keys, default=None)


def compute_digest(*values: Any) -> str:
    """Return a hash of JSON `values` that does not depend on key order."""
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=16).hexdigest()


def generate_id(prefix: str) -> str:
    """Return a random identifier that starts with `prefix`."""
    return prefix + secrets.token_hex(12)


def split_arguments(call: Call) -> tuple[str, str]:
    """Split a call's arguments into two deltas, so that a client has to concatenate them."""
    middle = len(call.text) // 2
    return call.text[:middle], call.text[middle:]
