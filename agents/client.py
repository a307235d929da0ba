"""Call Matrix from a view, a task or a script. Async code awaits these functions; sync code gets the result.

Inside a transaction the prompt is stored with it, and a server starts the turn on commit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Never, cast

from django.db import connection

from agents.core.actor import Context, current_context
from agents.core.declarations import Restrictions
from agents.core.prompts import build_prompt_payload
from agents.core.results import OpResult, PromptCall
from agents.core.threads import make_sync_or_async
from agents.dispatch.dispatcher import dispatch_op
from conversation.db.connections import run_in_db, uses_caller_connection
from conversation.errors import Invalid
from conversation.principals import AnyUser, Tenant, principal_for

__all__ = ["invoke", "prompt"]


def invoke(
    user: AnyUser, target: str, op: str, payload: Mapping[str, Any] | None = None, *, tenant: Tenant = ""
) -> OpResult:
    """Call the op `op` of the actor at `target` as `user`, and return its JSON result.

    Raises a MatrixError if the call is refused, fails or waits for approval.
    """
    return cast(OpResult, _dispatch_as_user(user, tenant, target, op, payload or {}))


def prompt(
    user: AnyUser,
    target: str,
    text: str,
    *,
    tenant: Tenant = "",
    session_id: str | None = None,
    new_session: bool = False,
    profile_key: str | None = None,
    request_id: str | None = None,
    trace_id: str | None = None,
    activity_to: Sequence[str] | None = None,
    blocking: bool = False,
    memory: bool | None = None,
    page_context: str | None = None,
    time_zone: str | None = None,
    **unknown_fields: Never,
) -> PromptCall:
    """Send `$prompt` with `text` to the actor at `target` as `user`. Raises a MatrixError if it is refused."""
    payload = build_prompt_payload(
        text,
        session_id=session_id,
        new_session=new_session,
        profile_key=profile_key,
        request_id=request_id,
        trace_id=trace_id,
        activity_to=activity_to,
        blocking=blocking,
        memory=memory,
        page_context=page_context,
        time_zone=time_zone,
        **unknown_fields,
    )
    return cast(PromptCall, _dispatch_as_user(user, tenant, target, "$prompt", payload))


@make_sync_or_async
async def _dispatch_as_user(user: AnyUser, tenant: Tenant, target: str, op: str, payload: Mapping[str, Any]) -> Any:
    is_blocking = op == "$prompt" and payload.get("blocking")
    if is_blocking and uses_caller_connection.get() and await run_in_db(lambda: connection.in_atomic_block):
        raise Invalid("A blocking prompt inside a transaction would wait for ever: no server sees it until the commit.")
    ctx = Context(await run_in_db(principal_for, user, tenant))
    if calling_ctx := current_context.get(None):  # a call from inside an op keeps its turn's limits on tools
        ctx = replace(ctx, restrictions=Restrictions(tools=calling_ctx.restrictions.tools))
    return await dispatch_op(ctx, target, op, payload)
