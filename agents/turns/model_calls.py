"""Call the model for one step, with fallbacks after an outage and a shorter input after a context overflow."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

from msgspec import UNSET, UnsetType

from agents.policy.budgets import Meter, check_daily_budget
from agents.providers.base import Delta, Provider, ProviderError, Reply, Retraction
from agents.providers.errors import build_output_limit_error, may_be_overflow
from agents.providers.fallbacks import Failover
from agents.providers.pricing import TokenCounts, calculate_usage
from agents.turns.config import TurnConfig
from agents.turns.continuation import OverlapFilter, build_continuation
from agents.turns.frame_buffer import FrameBuffer
from agents.turns.prompt.context import ModelContext, PreparedInput
from agents.turns.summaries import schedule_summary
from conversation.db.connections import run_in_db
from conversation.entries import Entry, Part, Text, Usage
from conversation.frame_data import (
    ContextRecord,
    ContextRetryNotice,
    FrameUsage,
    HistoryTrimmedNotice,
    ModelFallbackNotice,
    ModelOutputData,
)
from conversation.text import estimate_tokens

# Each retry's input limit, relative to the rejected input. The last sends no history, so every session can recover.
RETRY_RATIOS = (0.6, 0.5, 0.25, 0)


class ModelCaller:
    """Makes one turn's model calls, checks its budgets, and streams the replies into its frame buffer."""

    def __init__(
        self, turn_config: TurnConfig, model_context: ModelContext, frame_buffer: FrameBuffer, meter: Meter
    ) -> None:
        self.open_call: ContextRecord | UnsetType = UNSET  # the record of the model's input, until it has answered
        self._turn_config = turn_config
        self._model_context = model_context
        self._frame_buffer = frame_buffer
        self._meter = meter
        self._is_step_counted = False

    async def run_step(self, *, allows_calls: bool) -> Entry:
        """Call the model, and add its reply to the transcript and the frames."""
        loop = asyncio.get_running_loop()
        started_at, self._is_step_counted = loop.time(), False
        reply = await self._call_with_fallbacks()
        self._record_usage(reply.usage)
        if reply.truncated and not (reply.entry.content.strip() or reply.entry.calls):
            raise build_output_limit_error()
        entry = reply.entry if allows_calls else Entry(reply.entry.role, reply.entry.content)
        self._frame_buffer.count_output(sum(len(call.arguments) for call in entry.calls))
        self._frame_buffer.entries.append(entry)
        assert self.open_call  # `_call_provider` sets it before it streams
        data = ModelOutputData(
            text=entry.content,
            call_ids=[call.id for call in entry.calls],
            model=self._model_context.provider.name,
            usage=FrameUsage.from_usage(reply.usage),
            truncated=reply.truncated,
            context=self.open_call,
        )
        self._frame_buffer.add_frame(data, duration_ms=int((loop.time() - started_at) * 1000))
        self.open_call = UNSET
        return entry

    async def _call_with_fallbacks(self) -> Reply:
        failover, failure = Failover(self._turn_config.provider_chain), None
        for provider in failover:
            if failure:
                failed_name = self._model_context.provider.name
                summary = f"{failed_name} is unavailable, so {provider.name} answers."
                self._frame_buffer.add_frame(
                    ModelFallbackNotice(model=provider.name, failed=failed_name, code=failure.code), summary=summary
                )
            self._model_context.use_provider(provider)
            try:
                reply = await self._call_with_retries(provider)
            except ProviderError as error:
                failover.record_failure(provider, failure := error)
            else:
                failover.record_success(provider)
                return reply
        raise failover.primary_error

    async def _call_with_retries(self, provider: Provider) -> Reply:
        streamed_text, retry_ratios = self._frame_buffer.get_partial_reply(), iter(RETRY_RATIOS)
        first_error = None
        while True:
            try:
                reply = await self._call_provider(provider, streamed_text)
            except ProviderError as error:
                if not may_be_overflow(error) or self._frame_buffer.get_partial_reply() != streamed_text:
                    raise
                if (ratio := next(retry_ratios, None)) is None or not self._model_context.reduce_input_limit(ratio):
                    raise first_error or error from None
                if not first_error:
                    first_error = error
                    self._frame_buffer.add_frame(
                        ContextRetryNotice(), summary="The model refused the input, so a shorter one is sent."
                    )
            else:
                if first_error:
                    self._model_context.cache_input_limit()
                return reply

    async def _call_provider(self, provider: Provider, streamed_text: str) -> Reply:
        prepared_input = self._model_context.build_input(build_continuation(streamed_text) if streamed_text else ())
        if not self._is_step_counted:
            await self._check_budgets(prepared_input.tokens)
        if prepared_input.is_newly_trimmed:
            self._frame_buffer.add_frame(
                HistoryTrimmedNotice(self._model_context.has_summary), summary="Older messages no longer fit."
            )
            schedule_summary(self._turn_config, prepared_input.start_position)
        self.open_call = prepared_input.record
        try:
            reply = await self._stream_reply(provider, prepared_input, streamed_text)
        finally:  # after the stream, so that the first token's commit is small
            for key, value in prepared_input.states.items():
                self._frame_buffer.set_state(key, value)
        if not streamed_text:
            return reply
        parts: list[Part] = [Text(self._frame_buffer.get_partial_reply()), *reply.entry.calls]
        return replace(reply, entry=Entry.from_parts(reply.entry.role, parts))

    async def _check_budgets(self, input_tokens: int) -> None:
        if self._turn_config.has_daily_budget:
            await self._frame_buffer.flush()  # so that the check includes this turn's usage
            await run_in_db(check_daily_budget, self._frame_buffer.request.principal)
        self._meter.consume_step(input_tokens)
        self._is_step_counted = True

    async def _stream_reply(self, provider: Provider, prepared_input: PreparedInput, streamed_text: str) -> Reply:
        chunks: list[str] = []
        overlap_filter = OverlapFilter(streamed_text)
        try:
            async with aclosing(provider.stream(prepared_input.model_input)) as events:
                async for event in events:
                    if isinstance(event, Delta):
                        chunks.append(event.text)
                        if text := event.text if event.thinking else overlap_filter.feed(event.text):
                            self._frame_buffer.add_text(text, thinking=event.thinking)
                    elif isinstance(event, Retraction):
                        self._frame_buffer.retract_text(
                            len(self._frame_buffer.get_partial_reply()) - len(streamed_text)
                        )
                        overlap_filter = OverlapFilter(streamed_text)
                    else:
                        reply = event
        except BaseException:
            if chunks:  # an interrupted stream is billed but reports no usage, so estimate it
                counts = TokenCounts(prepared_input.tokens, estimate_tokens("".join(chunks)))
                self._record_usage(calculate_usage(provider.prices, counts))
            raise
        if text := overlap_filter.feed("", is_last=True):
            self._frame_buffer.add_text(text, thinking=False)
        return reply

    def _record_usage(self, usage: Usage) -> None:
        self._frame_buffer.add_usage(usage)
        self._meter.consume_tokens(usage)
