"""Changes to a request that get it past a server's refusal of one part: a tool, replayed reasoning or an option."""

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from time import monotonic

import msgspec

from agents.providers.base import ModelInput, ProviderError, ToolSpec
from conversation.entries import Entry, Reasoning

REFUSAL_STATUSES = (400, 404, 422)
MAX_RETRIES = 10
REMEMBERED_SECONDS = 600  # after which a request is tried unchanged again
MAX_SINGLED_OUT_TOOLS = 4  # each costs a refused request, so after these every tool is simplified at once

_REASONING_ERROR = re.compile(r"thinking|signature|encrypted|reasoning|item with id")
_TOOL_ERROR = re.compile(r"schema|grammar|\.parameters|(?:tools|declarations)[.\[]\d")
_TOOL_INDEX = re.compile(r"(?:tools|declarations)[.\[](\d+)")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workarounds:
    """The changes to a request that make a server accept it."""

    disabled_features: frozenset[str] = frozenset()  # of a protocol's `optional_features`
    simplified_tools: frozenset[str] = frozenset()  # by name; their schemas move into their descriptions
    omitted_tools: frozenset[str] = frozenset()  # refused even then
    omits_reasoning: bool = False
    is_guess: bool = False  # a refusal named no tool, so it may have had another cause

    def apply(self, model_input: ModelInput) -> ModelInput:
        """Return `model_input` with these workarounds."""
        if self.simplified_tools:
            model_input = replace(model_input, tools=list(self._replace_tools(model_input.tools)))
        if self.omits_reasoning:
            model_input = replace(model_input, entries=list(map(_remove_reasoning, model_input.entries)))
        return model_input

    def extend(self, error_text: str, refused_input: ModelInput, features: Collection[str]) -> Workarounds | None:
        """Return these workarounds and one more that `error_text` calls for, or None if it calls for none."""
        lowered = error_text.lower()
        if refused_features := {feature for feature in features if feature in lowered} - self.disabled_features:
            return replace(self, disabled_features=self.disabled_features | refused_features)
        if refused_input.tools and _TOOL_ERROR.search(lowered):
            return self._extend_for_tools(error_text, [tool.name for tool in refused_input.tools])
        if _REASONING_ERROR.search(lowered) and any(map(_has_reasoning, refused_input.entries)):
            return replace(self, omits_reasoning=True)
        return None

    def _extend_for_tools(self, error_text: str, names: list[str]) -> Workarounds | None:
        name = _find_refused_tool(error_text, names)
        if name in self.simplified_tools:
            return replace(self, omitted_tools=self.omitted_tools | {name})
        if self.simplified_tools.issuperset(names):
            return None
        is_singled_out = len(self.simplified_tools.intersection(names)) < MAX_SINGLED_OUT_TOOLS
        simplified_tools = self.simplified_tools.union([name] if name and is_singled_out else names)
        return replace(self, simplified_tools=simplified_tools, is_guess=not name)

    def _replace_tools(self, tools: Sequence[ToolSpec]) -> Iterator[ToolSpec]:
        for tool in tools:
            if tool.name not in self.simplified_tools:
                yield tool
            elif tool.name not in self.omitted_tools:
                schema = msgspec.json.encode(tool.parameters).decode()
                description = f"{tool.description}\nIts arguments follow this JSON Schema: {schema}"
                yield ToolSpec(
                    tool.name, description, {"type": "object", "properties": {}, "additionalProperties": True}
                )


class RequestAdjuster:
    """Sends one model's requests, and remembers for a while the workarounds that got one accepted."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._workarounds = Workarounds()
        self._expires_at = 0.0

    async def send[T](
        self,
        send_request: Callable[[ModelInput, Collection[str]], Awaitable[T]],
        model_input: ModelInput,
        features: Collection[str],
    ) -> T:
        """Call `send_request` with the input and the disabled `features`, until it is accepted or nothing can help."""
        workarounds = self._workarounds if monotonic() < self._expires_at else Workarounds()
        retry_count = 0
        while True:
            adjusted_input = workarounds.apply(model_input)
            try:
                response = await send_request(adjusted_input, workarounds.disabled_features)
            except ProviderError as error:
                extended = workarounds.extend(error.server_message, adjusted_input, features)
                if not extended or error.server_status not in REFUSAL_STATUSES or retry_count == MAX_RETRIES:
                    raise
                workarounds, retry_count = extended, retry_count + 1
            else:
                if retry_count:
                    self._remember(workarounds)
                return response

    def _remember(self, workarounds: Workarounds) -> None:
        logger.warning("%s refused a request, and accepted it with %s.", self._model_name, workarounds)
        if not workarounds.is_guess:
            self._workarounds = replace(workarounds, omits_reasoning=False)  # that belongs to one session
            self._expires_at = monotonic() + REMEMBERED_SECONDS


def _find_refused_tool(error_text: str, names: list[str]) -> str:
    words = set(re.findall(r"[\w-]+", error_text))
    if name := next((name for name in names if name in words), ""):
        return name
    indexes = _TOOL_INDEX.findall(error_text)  # Gemini's path is tools[0].function_declarations[3]
    return names[int(indexes[-1])] if indexes and int(indexes[-1]) < len(names) else ""


def _has_reasoning(entry: Entry) -> bool:
    return any(isinstance(part, Reasoning) for part in entry.structured_parts)


def _remove_reasoning(entry: Entry) -> Entry:
    return Entry.from_parts(entry.role, (part for part in entry.parts if not isinstance(part, Reasoning)))
