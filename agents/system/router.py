"""`system.agents`: the prompt router, and the ops that control requests and sessions. None is ever a tool."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from agents.actors import Actor, Context, op
from agents.core.actor import Forwarded
from agents.core.prompts import PromptResult, PromptText
from agents.core.registry import ROUTER
from agents.services import controls, decisions, routing
from conversation import sessions, traces
from conversation.models import Request
from conversation.schemas import SessionSchema, session_to_dict
from conversation.text import CLEAN_TEXT_VALIDATOR, Key

Title = Annotated[str, Field(min_length=1, max_length=200), CLEAN_TEXT_VALIDATOR]
Note = Annotated[str, Field(max_length=2000), CLEAN_TEXT_VALIDATOR]


class Agents(Actor):
    """The default prompt router, with the control ops."""

    mount = ROUTER
    is_built_in = True
    purpose = "Routes prompts to sessions, and keeps their history."
    is_prompt_router = True
    regime = "explore"  # so that it does not restrict the actors mounted below it
    repl = False

    async def on_prompt(self, ctx: Context, forwarded: Forwarded) -> PromptResult:
        """Route the prompt to its session."""
        return await routing.route_prompt(ctx, forwarded)

    @op(name="$cancel", tool=False)
    async def cancel_request(self, ctx: Context, request_id: Key) -> dict[str, Any]:
        """Stop a request and its sub-agents, and withdraw its approvals."""
        await controls.cancel_request(ctx.principal, request_id)
        return {"ok": True, "requestId": request_id}

    @op(name="$resume", tool=False)
    async def resume_request(self, ctx: Context, request_id: Key) -> PromptResult:
        """Continue a request that was cut off, as a new one."""
        return routing.build_accepted_result(await routing.resume_request(ctx, request_id))

    @op(name="$approve", tool=False)
    async def decide_approval(
        self, ctx: Context, approval_id: Key, approved: StrictBool, note: Note = ""
    ) -> PromptResult:
        """Decide a call that waits for approval."""
        return routing.build_accepted_result(await decisions.decide_approval(ctx, approval_id, approved, note))

    @op(name="$regenerate", tool=False)
    async def regenerate_reply(self, ctx: Context, request_id: Key) -> dict[str, Any]:
        """Ask a prompt again, in a fork of its session."""
        return await controls.rerun_prompt(ctx, request_id)

    @op(name="$edit", tool=False)
    async def edit_prompt(self, ctx: Context, request_id: Key, prompt: PromptText) -> dict[str, Any]:
        """Replace a prompt, in a fork of its session."""
        return await controls.rerun_prompt(ctx, request_id, prompt)

    @op(name="$fork", tool=False)
    async def fork_session(self, ctx: Context, session_id: Key, request_id: Key | None = None) -> SessionSchema:
        """Copy a session, up to the end of one of its requests."""
        return session_to_dict(await controls.fork_session(ctx.principal, session_id, request_id))

    @op(name="$feedback", tool=False)
    def rate_reply(self, ctx: Context, request_id: Key, rating: Literal[-1, 0, 1]) -> dict[str, Any]:
        """Rate a reply."""
        Request.objects.filter(pk=sessions.get_request(ctx.principal, request_id).pk).update(feedback=rating)
        return {"ok": True}

    @op(name="$sessionList", tool=False, read_only=True)
    def list_sessions(
        self, ctx: Context, target_key: Key | None = None, limit: Annotated[int, Field(ge=1, le=1000)] = 1000
    ) -> list[SessionSchema]:
        """Your sessions, most recently active first."""
        return [
            session_to_dict(session)
            for session in sessions.list_recent_sessions(ctx.principal, target_key=target_key)[:limit]
        ]

    @op(name="$sessionRename", tool=False)
    async def rename_session(self, ctx: Context, session_id: Key, title: Title) -> SessionSchema:
        """Give a session a title."""
        return session_to_dict(await controls.rename_session(ctx.principal, session_id, title))

    @op(name="$sessionDelete", tool=False)
    async def delete_session(self, ctx: Context, session_id: Key) -> dict[str, Any]:
        """Cancel a session's turns and delete it."""
        await controls.delete_session(ctx.principal, session_id)
        return {"ok": True, "sessionId": session_id}

    @op(name="$traceQuery", tool=False, read_only=True)
    def get_trace(self, ctx: Context, trace_id: Key) -> dict[str, Any]:
        """A trace's frames, and its tree of spans."""
        frames = traces.read_trace_frames(ctx.principal.pk, trace_id)
        return {
            "traceId": trace_id,
            "frames": [frame.to_dict() for frame in frames],
            "spans": traces.serialize_span_tree(frames),
        }
