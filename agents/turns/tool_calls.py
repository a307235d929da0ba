"""Run a turn's tool calls. Each call's start is committed before it runs, and any error becomes its result."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from agents.core.actor import ApprovalState, Context
from agents.core.declarations import Restrictions
from agents.core.payloads import parse_object
from agents.core.registry import registry
from agents.dispatch import approvals
from agents.dispatch.dispatcher import dispatch_op, to_public_error
from agents.models import Approval
from agents.turns import lisp
from agents.turns.config import TurnConfig
from agents.turns.frame_buffer import FrameBuffer, OwnershipLost
from agents.turns.tool_search import SEARCH_OP, SEARCH_SPEC, ToolSelector
from agents.turns.tools import REPL_OP, Tool
from conversation.db.connections import run_in_db
from conversation.entries import Entry, ToolCall
from conversation.errors import Invalid, MatrixError, NotFound
from conversation.frame_data import ToolResultData, ToolStartData
from conversation.frames import ActivityFrame
from conversation.models import Origin, Role
from conversation.text import BYTES_PER_TOKEN, KEY_LENGTH, clean_json, clean_text, truncate_text
from conversation.tracing import generate_span_id

MAX_CALLS_PER_STEP = 32
MAX_RESULT_BYTES = 50_000


class ToolCallRunner:
    """Runs one turn's tool calls, and adds their start and result frames to its frame buffer."""

    def __init__(self, turn_config: TurnConfig, frame_buffer: FrameBuffer, tool_selector: ToolSelector) -> None:
        self.has_pending_approval = False
        self._frame_buffer = frame_buffer
        self._tools = turn_config.toolbox.by_name
        self._tool_selector = tool_selector
        self._search_tool = Tool(turn_config.actor.mount, SEARCH_OP, SEARCH_SPEC.description, SEARCH_SPEC.parameters)
        self._ctx = replace(turn_config.ctx, origin=Origin.AGENT, by_model=True)
        self._max_result_bytes = min(MAX_RESULT_BYTES, turn_config.provider.context_tokens * BYTES_PER_TOKEN // 4)
        self._repl_state = turn_config.tail.state.get("repl_state", "")
        self._repl_lock = asyncio.Lock()

    async def run_calls(self, calls: Sequence[ToolCall]) -> None:
        """Run one step's `calls` concurrently, after their start frames are committed."""
        start_frames = [self._start_call(call, index) for index, call in enumerate(calls)]
        await self._frame_buffer.flush()
        async with asyncio.TaskGroup() as task_group:
            for start_frame in filter(None, start_frames):
                task_group.create_task(self._run_for_result_text(start_frame, self._ctx))

    async def run_approved_call(self, approval_id: int) -> None:
        """Run an approved call as the agent that made it, and add its result to the transcript as a note."""
        approval = await run_in_db(Approval.objects.select_related("session").get, pk=approval_id)
        ctx = replace(
            self._ctx,
            session=approval.session or self._ctx.session,
            caller=registry.find(approval.caller),
            restrictions=msgspec.convert(approval.restrictions, Restrictions),
            by_model=False,
            approval=ApprovalState(is_granted=True, permission=approval.permission),
        )
        start_frame = self._add_start_frame(
            f"approval-{approval.key}", approval.target, approval.op, approval.arguments
        )
        await self._frame_buffer.flush()
        result_text = await self._run_for_result_text(start_frame, ctx)
        note = f"The approved call's result, as data: {result_text}\n\nTell the user the outcome in your own words."
        self._frame_buffer.entries.append(Entry(Role.SYSTEM.value, note))

    def _start_call(self, call: ToolCall, index: int) -> ActivityFrame | None:
        """Add and return the start frame of `call`. If the call is invalid, add its error too and return None."""
        is_search = call.name == SEARCH_SPEC.name and self._tool_selector.offers_search
        tool = self._search_tool if is_search else self._tools.get(call.name)
        try:
            if tool is None:
                raise NotFound(f"There is no tool {call.name[:KEY_LENGTH]!r}.", code="unknown_op")
            if index >= MAX_CALLS_PER_STEP:
                raise Invalid(f"Not run: one step may make {MAX_CALLS_PER_STEP} calls.")
            arguments = parse_object(call.arguments.strip() or "{}", "The arguments must be a JSON object.")
        except MatrixError as error:
            target, op = (tool.target, tool.op) if tool else ("", call.name[:KEY_LENGTH])
            self._frame_buffer.add_tool_error(self._add_start_frame(call.id, target, op, call.arguments), error)
            return None
        return self._add_start_frame(call.id, tool.target, tool.op, arguments)

    def _add_start_frame(
        self, call_id: str, target: str, op: str, arguments: Any, parent_span_id: str = ""
    ) -> ActivityFrame:
        return self._frame_buffer.add_frame(
            ToolStartData(call_id, arguments),
            span_id=generate_span_id(),
            parent_span_id=parent_span_id or self._ctx.span_id,
            target=target,
            op=op,
            summary=f"Calling {target} {op}",
        )

    async def _run_for_result_text(self, start_frame: ActivityFrame, ctx: Context) -> str:
        """Run the call, and return its result or its error message as text for the model."""
        try:
            return (await self._run_call(start_frame, ctx))[1]
        except MatrixError as error:
            return error.message

    async def _run_call(self, start_frame: ActivityFrame, ctx: Context) -> tuple[Any, str]:
        """Run the call and add its result frame. Return the result and its truncated text, or raise a MatrixError."""
        call_id = start_frame.get_data(ToolStartData).call_id
        idempotency_key = call_id if ctx.approval.is_granted else f"{start_frame.trace_id[:32]}-{start_frame.span_id}"
        try:
            result = await self._dispatch_call(
                start_frame, replace(ctx, span_id=start_frame.span_id, idempotency_key=idempotency_key)
            )
        except OwnershipLost:
            raise
        except approvals.ApprovalPending as pending:
            self.has_pending_approval = True
            self._frame_buffer.add_tool_result(
                start_frame, ToolResultData(call_id, ok=True, approval_id=pending.approval_id), pending.message
            )
            raise
        except Exception as error:
            self._frame_buffer.add_tool_error(start_frame, public_error := to_public_error(error))
            raise public_error from None
        full_text = result if isinstance(result, str) else msgspec.json.encode(result).decode()
        result_text = truncate_text(full_text, self._max_result_bytes)
        stored_result = result if result_text == full_text else result_text
        if start_frame.op == "$prompt":  # its ids link to the sub-agent's frames, so only its text is truncated
            self.has_pending_approval |= bool(result.get("approvalIds"))
            stored_result = {**result, "text": truncate_text(result.get("text", ""), self._max_result_bytes)}
        self._frame_buffer.add_tool_result(
            start_frame, ToolResultData(call_id, ok=True, result=stored_result), result_text
        )
        return result, result_text

    async def _dispatch_call(self, start_frame: ActivityFrame, ctx: Context) -> Any:
        arguments = start_frame.get_data(ToolStartData).arguments
        if start_frame.op == REPL_OP:
            return await self._evaluate_lisp(arguments, ctx)
        if start_frame.op == SEARCH_OP:
            if not isinstance(query := arguments.get("query"), str):
                raise Invalid("query: Give the keywords to search for, as a string.")
            return await asyncio.to_thread(self._tool_selector.search_tools, query)
        if start_frame.op == "$prompt":  # the model controls only the prompt text
            arguments = {"prompt": arguments.get("prompt"), "sessionId": ctx.session_id, "blocking": True}
        return await dispatch_op(ctx, start_frame.target, start_frame.op, arguments)

    async def _evaluate_lisp(self, arguments: Mapping[str, Any], ctx: Context) -> Any:
        async def call_op(target: str, op: str, payload: dict[str, Any]) -> Any:
            if op == REPL_OP:
                raise lisp.LispError("The REPL cannot call itself.")
            target, op = clean_text(target[:KEY_LENGTH]), clean_text(op[:KEY_LENGTH])
            start_frame = self._add_start_frame(
                f"repl-{generate_span_id()}", target, op, clean_json(payload), ctx.span_id
            )
            await self._frame_buffer.flush()
            try:
                return (await self._run_call(start_frame, ctx))[0]
            except MatrixError as error:
                raise lisp.LispError(error.message) from None

        if not isinstance(source := arguments.get("source"), str):
            raise Invalid("source: Give the Lisp to evaluate, as a string.")
        async with self._repl_lock:
            outcome = await lisp.evaluate(source, self._repl_state, call_op)
            if outcome.state != self._repl_state:
                self._repl_state = outcome.state
                self._frame_buffer.set_state("repl_state", outcome.state)
        if outcome.error is not None:
            raise Invalid(clean_text(outcome.error), code="repl_error")
        return clean_json(outcome.value)
