"""The sealed `$prompt` handler that every actor shares."""

from collections.abc import Mapping
from typing import Any

from agents.core.actor import BaseActor, Context, Forwarded
from agents.core.payloads import validate_payload
from agents.core.prompts import Prompt, PromptResult
from agents.core.registry import ROUTER, registry
from agents.dispatch.snapshots import build_snapshot
from agents.policy import access
from conversation.tracing import generate_id


async def forward_prompt(ctx: Context, actor: type[BaseActor], payload: Mapping[str, Any]) -> PromptResult:
    """Validate a `$prompt` payload, add its ids and the actor's snapshot, and pass it to the prompt router."""
    prompt = validate_payload(Prompt, payload)

    endpoint = actor if actor.is_prompt_router else registry.find_service("llm-endpoint") or registry.get(ROUTER)
    if actor.is_prompt_router and prompt.target:
        actor = registry.get(prompt.target)
        await access.require_permissions(ctx.principal, actor.permission)

    ids = {"request_id": prompt.request_id or generate_id(), "trace_id": prompt.trace_id or ctx.trace_id}
    forwarded = Forwarded(actor, await build_snapshot(actor, ctx), prompt.model_copy(update=ids))
    # The prompt passes on `activityTo` and `sessionId`, and `ctx` the principal. The endpoint returns
    # immediately or, when the prompt is blocking, with the turn's result.
    return await endpoint(ctx.principal).on_prompt(ctx, forwarded)
