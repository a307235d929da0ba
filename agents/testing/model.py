"""A model that follows a script, for tests.

    with ScriptedModel([Call("find", {"number": 7}), "It has shipped."]).installed() as model:
        ...
    assert model.inputs[-1].entries[-1].role == "tool"

A script is a list of replies, or a function from a ModelInput to a reply. A reply is one step or a list
of them. A string is a step too, and streams word by word. So is an exception, which is raised.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from agents.providers import override_provider
from agents.providers.accumulator import PartialCall, StreamAccumulator
from agents.providers.base import MAX_TOOLS, ModelInput, Provider, StreamEvent
from agents.providers.conf import Prices
from agents.providers.errors import classify_error
from agents.providers.history import LEGAL_NAME
from agents.providers.pricing import TokenCounts
from conversation.entries import Usage

PAUSE_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Think:
    """A step that streams `text` as reasoning."""

    text: str


@dataclass(frozen=True)
class Call:
    """A step that calls the tool `name`."""

    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)  # a string is sent verbatim, even if invalid
    id: str = ""

    @property
    def text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Fail:
    """Report an error as a server would. `Fail("prompt is too long", 400)` is a context overflow."""

    message: str = "The scripted model failed."
    status: int = 500


@dataclass(frozen=True)
class Stop:
    """End the reply. The `reason` "length" simulates the output limit, and None an interrupted stream."""

    reason: str | None = None


@dataclass(frozen=True)
class Sleep:
    """A step that delays the stream by `seconds`."""

    seconds: float


class Pause:
    """A step that blocks every stream until `release()`. Usable from any thread or event loop."""

    def __init__(self) -> None:
        self._reached: Future[None] = Future()
        self._released: Future[None] = Future()
        for future in (self._reached, self._released):
            future.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it

    async def hold(self) -> None:
        """Mark the pause as reached, and wait until it is released."""
        _resolve_future(self._reached)
        await asyncio.wrap_future(self._released)

    async def reached(self) -> None:
        """Wait until a stream reaches the pause, for at most `PAUSE_TIMEOUT_SECONDS`."""
        await asyncio.wait_for(asyncio.wrap_future(self._reached), PAUSE_TIMEOUT_SECONDS)

    def wait(self) -> None:
        """Block until a stream reaches the pause. This is the synchronous form of `reached`."""
        self._reached.result(PAUSE_TIMEOUT_SECONDS)

    def release(self) -> None:
        """Resume the blocked streams, and let later ones pass."""
        _resolve_future(self._released)


def _resolve_future(future: Future[None]) -> None:
    with suppress(InvalidStateError):
        future.set_result(None)


Output = str | Think | Call | Fail | Stop | Usage
Step = Output | Sleep | Pause | Exception
Steps = Step | Iterable[Step]
Script = Iterable[Steps] | Callable[[ModelInput], Steps]


class ScriptedModel(Provider):
    """A provider that replies from `script`, and records each call's input in `inputs`."""

    def __init__(
        self,
        script: Script = lambda model_input: "OK.",
        *,
        name: str = "scripted",
        context_tokens: int = 128_000,
        uses_tools: bool = True,
        is_starter: bool = False,
        is_local: bool = False,
        prices: Prices | None = None,
    ) -> None:
        self.name = name
        self.context_tokens = context_tokens
        self.output_tokens = min(self.output_tokens, context_tokens // 4)
        self.uses_tools, self.is_starter, self.is_local = uses_tools, is_starter, is_local
        self.prices = prices or Prices()
        self.inputs: list[ModelInput] = []
        self.follow(script)

    def follow(self, script: Script) -> None:
        """Replace the remaining replies with `script`."""
        if callable(script):
            self._get_reply = script
        else:
            replies = iter([script] if isinstance(script, str) else script)
            self._get_reply = lambda model_input: next(replies, Fail("The script has no reply left.", 409))

    @contextmanager
    def installed(self) -> Iterator[Self]:
        """Make `get_provider` return this model within the context."""
        with override_provider(self):
            yield self

    async def perform(self, model_input: ModelInput) -> AsyncGenerator[Output]:
        """Record `model_input`, and yield the outputs of the next reply, up to a Stop or a Fail."""
        self.inputs.append(replace(model_input, entries=list(model_input.entries)))
        steps = Fail(error, 400) if (error := find_input_error(model_input)) else self._get_reply(model_input)
        for step in [steps] if isinstance(steps, Step) else steps:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Pause):
                await step.hold()
            elif isinstance(step, Sleep):
                await asyncio.sleep(step.seconds)
            elif isinstance(step, str):
                for word in re.findall(r"\s*\S+|\s+", step):
                    yield word
                    await asyncio.sleep(0)
            else:
                yield step
                if isinstance(step, Stop | Fail):
                    return
        yield Stop("stop")

    async def stream(self, model_input: ModelInput) -> AsyncGenerator[StreamEvent]:
        """Yield the deltas of the next reply, then the complete reply."""
        accumulator = StreamAccumulator(self.name, model_input)
        accumulator.enable_inline_reasoning()
        async with aclosing(self.perform(model_input)) as outputs:
            async for output in outputs:
                _accumulate_output(accumulator, output)
                for event in accumulator.drain_deltas(is_last=isinstance(output, Stop)):
                    yield event
        yield accumulator.build_reply(self.prices)


def _accumulate_output(accumulator: StreamAccumulator, output: Output) -> None:
    match output:
        case str():
            accumulator.text_buffer.chunks.append(output)
        case Think():
            accumulator.reasoning_buffer.chunks.append(output.text)
        case Call():
            accumulator.calls.append(PartialCall(output.id, output.name, [output.text]))
        case Usage():
            accumulator.counts = TokenCounts.from_totals(
                output.input_tokens, output.output_tokens, output.cached_tokens, 0
            )
        case Stop():
            accumulator.finished, accumulator.truncated = output.reason is not None, output.reason == "length"
        case Fail():
            raise classify_error(output.message, output.status)


def find_input_error(model_input: ModelInput) -> str:
    """Return the reason that a real provider would reject `model_input`, or an empty string."""
    tool_names = [tool.name for tool in model_input.tools]
    for name in tool_names + [call.name for entry in model_input.entries for call in entry.calls]:
        if not LEGAL_NAME.fullmatch(name):
            return f"Illegal tool name {name!r}."
    if len(set(tool_names)) < len(tool_names):
        return "Tool names must be unique."
    if len(tool_names) > MAX_TOOLS:
        return f"A request may have {MAX_TOOLS} tools, not {len(tool_names)}."
    pending_call_ids: list[str] = []
    for entry in model_input.entries:
        if entry.role == "tool":
            if not entry.result or entry.result.call_id not in pending_call_ids:
                return "A tool result does not follow its call."
            pending_call_ids.remove(entry.result.call_id)
        elif pending_call_ids:
            break
        else:
            pending_call_ids = [call.id for call in entry.calls]
    return f"Tool call {pending_call_ids[0]!r} has no result directly after it." if pending_call_ids else ""
