"""User actions on requests and sessions: cancel, delete, rename, fork, edit and regenerate."""

import asyncio
from dataclasses import replace

from agents.core.actor import Context
from agents.core.prompts import Options
from agents.dispatch import approvals
from agents.dispatch.dispatcher import dispatch_op
from agents.models import Approval
from agents.policy import access
from agents.runtime.lifecycle import get_runtime
from conversation import mailbox, sessions
from conversation.db.connections import run_in_db, short_transaction
from conversation.errors import Conflict, MatrixError, NotFound
from conversation.models import OPEN_STATUSES, Message, Principal, Request, Role, Session
from conversation.text import clean_text

CANCEL_WAIT_SECONDS = 3
CANCEL_POLL_SECONDS = 0.02


async def cancel_request(principal: Principal, request_key: str) -> None:
    """Cancel the principal's request `request_key`, and withdraw its pending approvals."""
    await run_in_db(_store_cancellation, principal, request_key)
    _wake_runner()


@short_transaction()
def _store_cancellation(principal: Principal, request_key: str) -> None:
    request = sessions.get_request(principal, request_key)
    mailbox.cancel_requests(Request.objects.filter(pk=request.pk))
    approvals.close_stale_approvals(request.approvals.all())


def _wake_runner() -> None:
    """Wake this process's runner now, because PostgreSQL notifications do not arrive through PgBouncer."""
    if runtime := get_runtime():
        runtime.runner.sweep.wake()


def notify_sessions_changed(principal: Principal) -> None:
    """Notify the principal's connected clients that the session list has changed."""
    if runtime := get_runtime():
        runtime.hub.notify_sessions_changed(principal.pk)


async def delete_session(principal: Principal, session_key: str) -> None:
    """Cancel the open requests of a session and its descendants, then delete the sessions.

    Wait up to `CANCEL_WAIT_SECONDS` for the requests to end, so that their followers receive a stored terminal frame.
    """
    session = await run_in_db(sessions.get_session, principal, session_key)
    session_ids = await run_in_db(sessions.get_session_tree_ids, session)
    open_requests = Request.objects.filter(principal=principal, session__in=session_ids, status__in=OPEN_STATUSES)
    await run_in_db(mailbox.cancel_requests, open_requests)
    _wake_runner()
    for _ in range(int(CANCEL_WAIT_SECONDS / CANCEL_POLL_SECONDS)):
        if not await run_in_db(open_requests.exists):
            break
        await asyncio.sleep(CANCEL_POLL_SECONDS)
    await run_in_db(_delete_session_rows, session, session_ids)
    notify_sessions_changed(principal)


@short_transaction()
def _delete_session_rows(session: Session, session_ids: list[int]) -> None:
    """Delete `session` but keep staff-decided approvals, so that deleting a chat cannot hide a refund."""
    staff_decisions = Approval.objects.filter(session__in=session_ids, decided_at__isnull=False).exclude(permission="")
    staff_decisions.update(request=None, session=None)
    sessions.delete_session(session)


async def rename_session(principal: Principal, session_key: str, title: str) -> Session:
    """Set the title of the principal's session `session_key`, and return the session."""
    session = await run_in_db(sessions.get_session, principal, session_key)
    session.title = title
    await run_in_db(Session.objects.filter(pk=session.pk).update, title=title)
    notify_sessions_changed(principal)
    return session


async def fork_session(principal: Principal, session_key: str, request_key: str | None) -> Session:
    """Copy a session up to the end of the turn `request_key`, or all of it if that is None."""
    forked_session = await run_in_db(_create_fork, principal, session_key, request_key)
    notify_sessions_changed(principal)
    return forked_session


def _create_fork(principal: Principal, session_key: str, request_key: str | None) -> Session:
    session = sessions.get_session(principal, session_key)
    return sessions.fork_session(session, sessions.get_turn_positions(session, request_key)[1] if request_key else None)


async def rerun_prompt(ctx: Context, request_key: str, prompt: str | None = None) -> dict[str, object]:
    """Fork the session just before the request `request_key`, and send its prompt again in the fork.

    If `prompt` is set, it replaces the original prompt.
    """
    forked_session, original_prompt, time_zone = await run_in_db(_fork_before_request, ctx.principal, request_key)
    options = replace(ctx.prompt_options, learns=bool(prompt), replaces=sessions.get_original_key(request_key))
    try:
        payload = {"prompt": prompt or original_prompt, "sessionId": forked_session.key}
        result: dict[str, object] = await dispatch_op(
            replace(ctx, time_zone=time_zone, prompt_options=options),
            forked_session.target_key,
            "$prompt",
            payload,
        )
    except MatrixError:
        await run_in_db(sessions.delete_session, forked_session)
        raise
    # The new turn may ask for the same approvals, and approving both would run one call twice.
    await run_in_db(_withdraw_approvals, ctx.principal, request_key)
    return result


def _withdraw_approvals(principal: Principal, request_key: str) -> None:
    """Withdraw the pending approvals of a request, and of the requests that continued it."""
    requests = Request.objects.filter(principal=principal)
    session_requests = requests.filter(session__in=requests.filter(key=request_key).values("session"))
    request_keys = {request_key}
    for key, resume_id in session_requests.exclude(resume_id="").order_by("pk").values_list("key", "resume_id"):
        if resume_id in request_keys:
            request_keys.add(key)
    pending_approvals = Approval.objects.filter(
        principal=principal, request__key__in=request_keys, status=approvals.PENDING
    )
    pending_approvals.update(status=Approval.Status.WITHDRAWN)


def _fork_before_request(principal: Principal, request_key: str) -> tuple[Session, str, str]:
    """Return a fork that ends before the request, with the request's prompt and time zone."""
    # Look up the message, because an imported or forked turn has no `Request` row.
    messages = Message.objects.filter(session__principal=principal, request_key=clean_text(request_key))
    if (
        request := Request.objects.filter(principal=principal, key=clean_text(request_key))
        .only("session_id", "options")
        .first()
    ):
        messages = messages.filter(session=request.session_id)
    first_message = messages.select_related("session").order_by("position").first()
    if first_message is None:
        raise NotFound("There is no such request.")
    if first_message.role != Role.USER:
        raise Conflict("That request has no prompt of its own. Choose the one that it continues.")
    access.get_permitted_actor(principal, first_message.session.target_key)
    time_zone = Options.from_request(request).time_zone if request else ""
    return sessions.fork_session(first_message.session, first_message.position - 1), first_message.content, time_zone
