"""The turn loop: recall memories, call the model, run its tool calls, and repeat until it answers."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, Literal

from msgspec import UNSET

from agents import remembering, signals
from agents.core.actor import BaseActor
from agents.core.declarations import Budget, Profile
from agents.core.threads import run_sync, spawn_task
from agents.dispatch.dispatcher import to_public_error
from agents.policy.budgets import Meter
from agents.providers.base import ProviderError
from agents.turns.config import TurnConfig, load_turn_config
from agents.turns.frame_buffer import FrameBuffer, OwnershipLost
from agents.turns.model_calls import ModelCaller
from agents.turns.prompt.context import ModelContext
from agents.turns.tool_calls import ToolCallRunner
from agents.turns.tool_search import ToolSelector
from conversation.db.connections import run_in_db
from conversation.errors import Unavailable
from conversation.frame_data import RecalledMemory, StartedData
from conversation.models import Request, Status
from conversation.tracing import current_trace_id

INTERRUPTED = Unavailable("The server stopped during this reply. $resume continues it.", code="interrupted")

logger = logging.getLogger(__name__)


def get_turn_budgets(actor: type[BaseActor], profile: Profile) -> list[Budget]:
    """Return the budgets that limit a turn: the profile's, and the actor's if it is promptable."""
    return [profile.budget, actor.budget] if actor.promptable else [profile.budget]


class Turn:
    """Runs one request, from its accepted frame to its terminal frame."""

    def __init__(
        self, frame_buffer: FrameBuffer, parent_meter: Meter | None, turn_config: TurnConfig | None = None
    ) -> None:
        self.frame_buffer = frame_buffer
        self.request = frame_buffer.request
        self.meter = Meter(parent=parent_meter)
        self._turn_config = turn_config
        self._stop_phase: asyncio.Future[Literal["cancelled", "error"]] = asyncio.get_running_loop().create_future()
        self._model_caller: ModelCaller | None = None

    def stop(self, phase: Literal["cancelled", "error"]) -> None:
        """Interrupt the turn, so that it ends in `phase`. Only the first call has an effect."""
        if not self._stop_phase.done():
            self._stop_phase.set_result(phase)

    async def run(self) -> None:
        """Run the turn until exactly one terminal frame is committed, or another process takes the request over."""
        current_trace_id.set(self.request.trace_id)
        error = None if self._stop_phase.done() else await self._run_until_stopped()
        if isinstance(error, ProviderError):
            logger.warning("A turn ended in %s.", error.code)  # the error's message may quote the prompt
        open_call = self._model_caller.open_call if self._model_caller else UNSET
        if self._stop_phase.done():
            is_cancelled = self._stop_phase.result() == "cancelled"
            self.frame_buffer.add_terminal_frame(
                None if is_cancelled else INTERRUPTED, open_call, is_cancelled=is_cancelled
            )
        elif not self.frame_buffer.ownership_lost.done():
            self.frame_buffer.add_terminal_frame(to_public_error(error) if error else None, open_call)
        with suppress(OwnershipLost):
            await self.frame_buffer.flush()

    async def _run_until_stopped(self) -> Exception | None:
        """Run the steps until they finish, `stop` is called or ownership is lost. Return their error, if any."""
        steps_task = spawn_task(self._run_steps())
        end_futures: list[asyncio.Future[Any]] = [steps_task, self._stop_phase, self.frame_buffer.ownership_lost]
        try:
            await asyncio.wait(end_futures, return_when=asyncio.FIRST_COMPLETED)
        finally:
            steps_task.cancel()
        try:
            await steps_task
        except asyncio.CancelledError:
            return None
        except Exception as error:
            return error
        return None

    async def _run_steps(self) -> None:
        turn_config = self._turn_config or await run_in_db(load_turn_config, self.request)
        self.meter.apply_budgets(*get_turn_budgets(turn_config.actor, turn_config.profile))
        tool_selector = ToolSelector(turn_config.toolbox)
        model_context = ModelContext(turn_config, self.frame_buffer.entries, tool_selector)
        call_runner = ToolCallRunner(turn_config, self.frame_buffer, tool_selector)
        model_caller = self._model_caller = ModelCaller(turn_config, model_context, self.frame_buffer, self.meter)
        learning_task = await self._recall_and_learn(turn_config, model_context)
        if self.frame_buffer.options.approval_id:
            await call_runner.run_approved_call(self.frame_buffer.options.approval_id)
        # While a call awaits approval, the model may write one more reply but make no further calls.
        while (entry := await model_caller.run_step(allows_calls=not call_runner.has_pending_approval)).calls:
            await call_runner.run_calls(entry.calls)
        if learning_task:
            await asyncio.shield(learning_task)

    async def _recall_and_learn(
        self, turn_config: TurnConfig, model_context: ModelContext
    ) -> asyncio.Task[None] | None:
        """Recall memories and add the started frame. Return the task that stores the prompt as an episode, if any."""
        recalled_memories, learning_task = [], None
        if turn_config.actor.promptable:
            visible_request_keys = model_context.get_request_keys().union(
                filter(None, [self.frame_buffer.options.replaces])
            )
            recall = await remembering.recall_memories(turn_config.ctx, self.request.prompt, visible_request_keys)
            if self.frame_buffer.options.learns:
                learning_task = spawn_task(remembering.learn_from_prompt(turn_config.ctx, self.request.prompt))
            recalled_memories = [RecalledMemory(memory.id, memory.score) for memory in recall.memories]
            model_context.set_recall(recall)
        self.frame_buffer.add_frame(StartedData(turn_config.provider.name, recalled_memories))
        return learning_task

    async def run_finish_hooks(self) -> None:
        """Store an unfinished turn's episode and send `turn_finished`. The session's next turn does not wait for it."""
        last_frame = self.frame_buffer.stored_frames[-1]
        if not last_frame.is_terminal:
            return
        if last_frame.phase != "done" and self.request.status == Status.RUNNING and self.frame_buffer.options.learns:
            await run_in_db(remembering.store_request_episode, self.request)
        if signals.turn_finished.has_listeners():
            self.request.status = last_frame.phase
            await run_sync(
                signals.turn_finished.send_robust, Request, request=self.request, frames=self.frame_buffer.stored_frames
            )
