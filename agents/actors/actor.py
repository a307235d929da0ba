"""The class that a project subclasses: registration, and the methods that call other actors."""

import logging
from dataclasses import replace
from typing import Any, Unpack, cast

from agents.core.actor import ApprovalState, BaseActor, Context, Forwarded, current_context
from agents.core.ops import collect_ops
from agents.core.prompts import PromptFields, PromptResult, build_prompt_payload
from agents.core.registry import ROUTER, registry
from agents.core.results import PromptCall
from agents.core.threads import is_loop_running, make_sync_or_async, spawn_task
from agents.dispatch.dispatcher import dispatch_op
from agents.dispatch.events import emit_event
from agents.dispatch.records import list_visible_records
from conversation.db.connections import run_in_db
from conversation.models import Origin

logger = logging.getLogger(__name__)


class Actor(BaseActor):
    """The base class of a project's actors. A subclass that sets `mount` is registered. See docs/actors.md."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.ops = collect_ops(cls)
        overrides_prompt = cls.ops.pop("$prompt", None) or "on_prompt" in vars(cls)
        if overrides_prompt and not cls.is_prompt_router:
            logger.error(
                "%s overrides the sealed $prompt handler, so the trampoline runs instead. Declare a named op.",
                cls.get_class_name(),
            )
        if vars(cls).get("mount"):
            registry.add(cls)

    async def on_prompt(self, ctx: Context, forwarded: Forwarded) -> PromptResult:
        """Pass the prompt to `system.agents`. This is sealed: it is called only on a prompt router."""
        return await registry.get(ROUTER)(self.principal).on_prompt(ctx, forwarded)

    @make_sync_or_async
    async def send_to(self, target: str, op: str, payload: dict[str, Any] | None = None) -> Any:
        """Call an op, with this principal's permissions. Await it in async code; sync code gets the result."""
        return await dispatch_op(self._build_call_context(), target, op, payload or {})

    def invoke_agent(self, prompt: str, *, target: str | None = None, **fields: Unpack[PromptFields]) -> PromptCall:
        """Send `$prompt` to `target` or to this actor, with fields such as `session_id` and `blocking`."""
        return cast(PromptCall, self.send_to(target or self.mount, "$prompt", build_prompt_payload(prompt, **fields)))

    def emit(self, event: str, data: Any = None) -> Any:
        """Record one of the events in `emits`, and start the prompts that it triggers."""
        if is_loop_running():
            return spawn_task(run_in_db(emit_event, self._build_call_context(), type(self), event, data))
        # On the caller's own connection, so that the event commits or rolls back with its transaction.
        return emit_event(self._build_call_context(), type(self), event, data)

    @make_sync_or_async
    async def records(self, limit: int = 50) -> list[dict[str, Any]]:
        """Return this actor's latest op records within its `memory_scope`, newest first."""
        return await run_in_db(list_visible_records, self._build_call_context(), type(self), limit)

    def _build_call_context(self) -> Context:
        ctx = current_context.get(None)
        if ctx is None or ctx.principal.pk != self.principal.pk:
            ctx = Context(self.principal)
        return replace(
            ctx,
            origin=Origin.AGENT,
            caller=type(self),
            by_model=False,
            approval=ApprovalState(is_inherited=ctx.approval.is_granted or ctx.approval.is_inherited),
            depth=ctx.depth + 1,
            prompt_options=replace(ctx.prompt_options, on_admitted=None),
        )
