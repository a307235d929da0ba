"""Store forwarded prompts as requests, resume interrupted requests, and build the caller's result."""

import asyncio
from contextvars import ContextVar
from functools import partial
from uuid import NAMESPACE_OID, uuid5

from msgspec.structs import replace

from agents.core import page_context
from agents.core.actor import Context, Forwarded
from agents.core.conf import AgentSettings
from agents.core.prompts import Options, PromptResult
from agents.core.registry import INBOX_ROOT, is_within
from agents.core.threads import spawn_task
from agents.core.time_zones import get_active_zone_name
from agents.policy import access
from agents.policy.profiles import get_profile
from agents.runtime.delivery.inbox import owns_inbox
from agents.runtime.lifecycle import get_runtime
from agents.services.streaming import follow_request
from conversation import admission, mailbox
from conversation.db.connections import run_in_db
from conversation.errors import Conflict, Invalid, NotFound
from conversation.frame_data import ErrorData, TerminalData, ToolResultData
from conversation.frames import ActivityFrame
from conversation.models import Origin, Request, Role, Status
from conversation.sessions import get_request
from conversation.tracing import generate_span_id

MAX_HOPS = 5
MAX_QUOTED_CHARS = 200
UNKNOWN_OUTCOME_NOTE = "A call whose outcome is unknown may have taken effect: check before you make it again."

# Set by a management command, which runs these sessions' turns itself if the last server stops.
prompted_session_ids: ContextVar[set[int]] = ContextVar("matrix_prompted_sessions")


async def route_prompt(ctx: Context, forwarded: Forwarded) -> PromptResult:
    """Store a forwarded prompt as a request. Return its final result if it is blocking, else an acceptance."""
    prompt = forwarded.prompt
    request = Request(
        principal=ctx.principal,
        key=prompt.request_id or "",
        trace_id=prompt.trace_id or "",
        parent_span_id=ctx.span_id,
        ancestors=[*ctx.request.ancestors, ctx.request.pk] if ctx.request else [],
        origin=ctx.origin,
        prompt=prompt.prompt,
        activity_to=list(dict.fromkeys(prompt.activity_to or ())),
        options=_build_options(ctx, forwarded).to_dict(),
    )
    request = await start_request(ctx, request, partial(_admit_prompt, ctx, forwarded))
    return await wait_for_result(ctx, request) if prompt.blocking else build_accepted_result(request)


def _build_options(ctx: Context, forwarded: Forwarded) -> Options:
    """Build the request's options from the prompt's fields and the caller's restrictions."""
    prompt, restrictions = forwarded.prompt, ctx.restrictions
    if ctx.origin != Origin.PERSON:
        if restrictions.hops >= MAX_HOPS:
            raise Invalid(f"Agents and triggers may prompt each other {MAX_HOPS} deep.", code="too_deep")
        blocked_sessions = restrictions.blocked_sessions if prompt.blocking else ()
        restrictions = replace(restrictions, hops=restrictions.hops + 1, blocked_sessions=blocked_sessions)
    page = page_context.verify_values(ctx.principal, prompt.page_context) if prompt.page_context else ctx.page_context
    time_zone = prompt.time_zone or ctx.time_zone or get_active_zone_name()
    page_values, prompt_options = dict(page) if page else None, ctx.prompt_options
    return Options(
        restrictions,
        page_values,
        prompt_options.instructions,
        prompt_options.learns,
        prompt_options.replaces,
        time_zone=time_zone,
    )


def _admit_prompt(ctx: Context, forwarded: Forwarded, request: Request) -> tuple[Request, bool]:
    """Check access to each mount in `activity_to`, then admit `request` to its session."""
    prompt, actor = forwarded.prompt, forwarded.actor
    for mount in request.activity_to:
        if not is_within(mount, INBOX_ROOT):
            access.get_permitted_actor(ctx.principal, mount)
        elif not owns_inbox(ctx.principal.pk, mount):
            raise NotFound(f"No actor is mounted at {mount!r}.", code="unknown_target")
    destination = admission.Destination(
        target_key=actor.mount,
        default_profile=get_profile(actor, prompt.profile_key).key,
        snapshot=forwarded.snapshot,
        session_key=prompt.session_id,
        profile_key=prompt.profile_key,
        new_session=prompt.new_session,
        uses_memory=prompt.memory if ctx.restrictions.uses_memory else False,
        blocked_sessions=ctx.restrictions.blocked_sessions if prompt.blocking else (),
        retained_since=AgentSettings.load().get_retention_cutoff(),
    )
    # A sub-agent has no quota: it shares its root request's concurrency slot and budget.
    return admission.admit_request(request, destination, admission.Quota() if request.ancestors else get_quota())


def get_quota() -> admission.Quota:
    """Return the configured per-user limits on prompt rate and concurrent turns."""
    settings = AgentSettings.load()
    return admission.Quota(settings.prompts_per_minute, settings.turns_per_user)


async def start_request(ctx: Context, request: Request, admit: admission.Admit) -> Request:
    """Store `request` through `admit`, and start it if this process has a runtime.

    Otherwise admission notifies the processes that run turns.
    """
    request.span_id = generate_span_id()
    if runtime := get_runtime():
        request = await runtime.runner.admit_request(request, admit)
    else:
        request, _ = await run_in_db(admit, request)
    prompted_session_ids.get(set()).add(request.session_id)
    if (on_admitted := ctx.prompt_options.on_admitted) and request.principal_id == ctx.principal.pk:
        on_admitted(request)
    return request


def build_accepted_result(request: Request) -> PromptResult:
    """Build the result of a non-blocking prompt, which holds the request, session and trace ids."""
    return {
        "ok": True,
        "accepted": True,
        "requestId": request.key,
        "sessionId": request.session.key,
        "traceId": request.trace_id,
    }


async def wait_for_result(ctx: Context, request: Request) -> PromptResult:
    """Wait for the terminal frame of `request`, and return the result of a blocking prompt."""
    try:
        frames = [frame async for frame in follow_request(request)]
    except asyncio.CancelledError:
        if ctx.request:  # a user's turn outlives the connection, but a sub-agent's is cancelled with its caller
            spawn_task(run_in_db(mailbox.cancel_requests, Request.objects.filter(pk=request.pk)), detached=True)
        raise
    terminal_data = frames[-1].get_data(TerminalData)
    result: PromptResult = {
        **build_accepted_result(request),
        "phase": terminal_data.phase,
        "text": terminal_data.text,
        "approvalIds": get_awaited_approval_ids(frames),
    }
    if isinstance(terminal_data, ErrorData):
        result["error"] = {"code": terminal_data.code, "message": terminal_data.message}
    return result


def get_awaited_approval_ids(frames: list[ActivityFrame]) -> list[str]:
    """Return the ids of the approvals that a turn's tool calls wait for, including its sub-agents'."""
    approval_ids: list[str | None] = []
    for frame in frames:
        if frame.phase == "tool-result":
            data = frame.get_data(ToolResultData)
            result = data.result if frame.op == "$prompt" else None
            approval_ids += result.get("approvalIds", []) if result else [data.approval_id or None]
    return list(dict.fromkeys(filter(None, approval_ids)))


async def resume_request(ctx: Context, request_key: str) -> Request:
    """Start a request that continues the failed or cancelled request `request_key`.

    The new key is derived from the original request, so a repeated call returns the same continuation.
    """
    original, roles = await run_in_db(_load_resumable_request, ctx, request_key)
    options, has_reply = Options.from_request(original), Role.ASSISTANT in roles
    if has_reply:
        prompt_excerpt = f' to "{original.prompt[:MAX_QUOTED_CHARS]}"' if original.prompt else ""
        options.note = (
            f"Your reply{prompt_excerpt} was cut off. "
            f"Continue from where it stopped, without repeating it. {UNKNOWN_OUTCOME_NOTE}"
        )
    elif roles and options.approval_id:
        options.note = f"Tell the user the outcome of the approved call above. {UNKNOWN_OUTCOME_NOTE}"
    if roles:  # the turn had started; without a reply or an approved call, its prompt or note is sent again
        options.approval_id = None  # an approved call runs at most once
        options.learns = False  # the prompt is already in memory
    options.restrictions = replace(options.restrictions, blocked_sessions=())
    request = Request(
        principal=ctx.principal,
        key=uuid5(NAMESPACE_OID, f"resume {original.pk} {original.span_id}").hex,
        trace_id=original.trace_id,
        resume_id=original.key,
        origin=original.origin,
        prompt="" if has_reply else original.prompt,
        options=options.to_dict(),
    )
    destination = admission.Destination.from_session(original.session)
    return await start_request(
        ctx, request, partial(admission.admit_request, destination=destination, quota=get_quota())
    )


def _load_resumable_request(ctx: Context, request_key: str) -> tuple[Request, set[str]]:
    """Return the request, and the roles of the messages that it added to the transcript."""
    original = get_request(ctx.principal, request_key)
    access.get_permitted_actor(ctx.principal, original.session.target_key)
    if original.status not in (Status.ERROR, Status.CANCELLED):
        raise Conflict(f"Only a request that was cut off can be resumed. This one is {original.status}.")
    return original, set(original.session.messages.filter(request_key=original.key).values_list("role", flat=True))
