"""Send the checks' requests to one provider, and record what comes back."""

import logging
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from time import monotonic

from agents.providers.base import Delta, ModelInput, Provider, Reply, Retraction
from agents.providers.errors import build_output_limit_error
from agents.providers.workarounds import Workarounds
from conversation.entries import Reasoning, Usage


@dataclass(frozen=True)
class ModelCall:
    reply: Reply
    delta_count: int  # of text, without reasoning
    first_delta_seconds: float
    has_reasoning: bool

    @property
    def text(self) -> str:
        return self.reply.entry.content.strip()


class WarningRecorder(logging.Handler):
    """Collects the warnings in which a provider reports that it had to change a request."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        """Store `record`."""
        self.records.append(record)

    @contextmanager
    def capture_warnings(self) -> Iterator[None]:
        """Replace `records` with the warnings logged inside the block, which do not reach the root logger."""
        logger = logging.getLogger("agents")
        level, propagates, self.records = logger.level, logger.propagate, []
        logger.addHandler(self)
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
            logger.propagate = propagates

    def list_workarounds(self) -> list[Workarounds]:
        """Return the workarounds that the captured warnings name."""
        return [value for record in self.records for value in record.args or () if isinstance(value, Workarounds)]


class Probe:
    """Calls `provider` directly, so that no fallback answers for it."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.calls: list[ModelCall] = []
        self.warnings = WarningRecorder()

    @property
    def usage(self) -> Usage:
        return sum((call.reply.usage for call in self.calls), Usage())

    async def call_model(self, model_input: ModelInput, *, allows_truncation: bool = False) -> ModelCall:
        """Stream one reply. Raise ProviderError if it fails, or reaches the output limit unless that is allowed."""
        started_at, has_reasoning = monotonic(), False
        delta_times: list[float] = []
        async with aclosing(self.provider.stream(model_input)) as events:
            async for event in events:
                match event:
                    case Delta(thinking=False):
                        delta_times.append(monotonic() - started_at)
                    case Delta():
                        has_reasoning = True
                    case Retraction():
                        delta_times.clear()
                    case Reply():
                        reply = event
        has_reasoning |= any(isinstance(part, Reasoning) for part in reply.entry.parts)
        self.calls.append(call := ModelCall(reply, len(delta_times), min(delta_times, default=0), has_reasoning))
        if reply.truncated and not (allows_truncation and call.text):
            raise build_output_limit_error()
        return call
