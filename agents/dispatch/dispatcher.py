"""The single entry point for op calls from any interface, actor or model, and every check on them."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, Literal, TypedDict

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.db import IntegrityError, InternalError
from django.db.models import QuerySet
from django.http import Http404
from psycopg.errors import ForeignKeyViolation, IdleInTransactionSessionTimeout

from agents.core.actor import BaseActor, Context, current_context
from agents.core.conf import AgentSettings
from agents.core.ops import Op
from agents.core.payloads import to_json
from agents.core.registry import ROUTER, registry
from agents.core.shutdown import get_work_tracker
from agents.core.threads import run_sync, run_sync_or_async, spawn_task
from agents.dispatch import approvals, records
from agents.dispatch.instances import acquire_instance
from agents.dispatch.trampoline import forward_prompt
from agents.policy import access
from conversation.db.connections import CONNECTION_ERRORS, run_in_db
from conversation.errors import (
    Conflict,
    Forbidden,
    Internal,
    Invalid,
    MatrixError,
    NotFound,
    OutcomeUnknown,
    Unavailable,
)
from conversation.models import Principal
from conversation.text import KEY_LENGTH, clean_text
from conversation.tracing import current_trace_id

MAX_CALL_DEPTH = 16

logger = logging.getLogger(__name__)


async def dispatch_op(ctx: Context, target: str, name: str, payload: Mapping[str, Any]) -> Any:
    """Check and run the op `name` of the actor at `target`, and return its result as JSON.

    Raises ApprovalPending if the call needs approval, and another MatrixError if it fails.
    """
    actor = registry.get(target)
    await actor.load_ops()
    op = actor.ops.get(name)
    await access.require_permissions(ctx.principal, actor.permission, op.permission if op else None)
    if op is None and name != "$prompt":
        raise NotFound(f"{target} has no op {name[:KEY_LENGTH]!r}.", code="unknown_op")
    _check_restrictions(ctx, actor, op)
    if op is None:
        return await forward_prompt(ctx, actor, payload)
    arguments = op.validate(payload)
    if requirement := await _run_with_timeout(ctx, op, partial(approvals.get_requirement, ctx, actor, op, arguments)):
        raise approvals.ApprovalPending(await approvals.request_approval(ctx, actor, op, payload, requirement))
    if target == ROUTER:  # control ops leave no record, and may outlive the session that they name
        return to_json(await run_sync_or_async(op.function, actor(ctx.principal), ctx, **arguments))
    with _defer_shutdown(ctx, op):
        return await _run_and_record(ctx, actor, op, arguments)


class InvokeResult(TypedDict):
    """The response to a successful call of an op."""

    ok: Literal[True]
    result: Any


async def invoke_op(ctx: Context, target: str, name: str, payload: Mapping[str, Any]) -> InvokeResult:
    """Dispatch the op and return the response of `/invoke`, in which a pending approval is a result."""
    try:
        return {"ok": True, "result": await dispatch_op(ctx, target, name, payload)}
    except approvals.ApprovalPending as pending:
        return {"ok": True, "result": {"approvalId": pending.approval_id, "status": "pending"}}


def _check_restrictions(ctx: Context, actor: type[BaseActor], op: Op | None) -> None:
    if ctx.depth > MAX_CALL_DEPTH:
        raise Invalid(f"Ops may call each other {MAX_CALL_DEPTH} deep.", code="too_deep")
    if ctx.by_model and not (ctx.caller and access.can_model_call(ctx.caller, ctx.restrictions, actor, op)):
        raise Forbidden("That op is not one of your tools.")
    if op and not op.read_only and ctx.restrictions.tools in ("read-only", "none"):
        raise Forbidden("This session's profile allows no op that writes.")


def _defer_shutdown(ctx: Context, op: Op) -> AbstractContextManager[None]:
    """Return a context manager that delays shutdown until an external call ends.

    Such a call has no id for a safe retry, so a stopping server either finishes it or, if it writes, rejects it.
    """
    tracker = None if ctx.request or ctx.depth or current_context.get(None) else get_work_tracker()
    if tracker and not tracker.is_draining:
        return tracker.defer_shutdown()
    if tracker and not op.read_only:
        raise Unavailable("This server is stopping. Try again shortly.")
    return nullcontext()


async def _run_and_record(ctx: Context, actor: type[BaseActor], op: Op, arguments: dict[str, Any]) -> Any:
    try:
        record_id = await run_in_db(records.begin_record, ctx, actor.mount, op.name)
    except CONNECTION_ERRORS as error:  # the op has not run
        raise to_public_error(error) from None
    try:
        result = await _run_with_timeout(ctx, op, partial(_execute_op, ctx, actor, op, arguments))
    except MatrixError as error:
        await _end_record(record_id, error.code)
        raise
    await _end_record(record_id, "ok")
    return result


async def _end_record(record_id: int, outcome: str) -> None:
    try:
        await run_in_db(records.end_record, record_id, outcome)
    except CONNECTION_ERRORS:  # the op has run, so its result must still be returned
        logger.warning("The end of an op could not be recorded (record_id=%s).", record_id, exc_info=True)


async def _execute_op(ctx: Context, actor: type[BaseActor], op: Op, arguments: dict[str, Any]) -> Any:
    async with acquire_instance(actor, ctx, writes=not op.read_only) as instance:
        if iscoroutinefunction(op.function):
            result = await run_sync_or_async(op.function, instance, ctx, **arguments)
            result = (
                await run_sync(_serialize_result, op, result)
                if isinstance(result, QuerySet)
                else _serialize_result(op, result)
            )
        else:  # a returned QuerySet is read on the op's own thread
            result = await run_sync(lambda: _serialize_result(op, op.function(instance, ctx, **arguments)))
    if isinstance(result, Internal):
        raise result
    return result


def _serialize_result(op: Op, result: Any) -> Any:
    """Return `result` as JSON, or the error to raise after the state is saved.

    The op has already run, so the error must not suggest a retry.
    """
    try:
        return to_json(result)
    except Exception:
        logger.exception("The result of %s is not JSON.", op.name)
        message = f"{op.name} ran, but its result cannot be sent as JSON. The server's log has more."
        return Internal(message, code="bad_result")


async def _run_with_timeout(ctx: Context, op: Op, function: Callable[[], Any]) -> Any:
    """Run `function` with `ctx` current and the timeout of `op`. Its errors are converted to public ones."""

    async def run_in_context() -> Any:
        current_context.set(ctx)
        current_trace_id.set(ctx.trace_id)
        try:
            return await function()
        except Exception as error:
            raise to_public_error(error, op.name) from None

    timeout_seconds = op.timeout or AgentSettings.load().op_seconds
    task = spawn_task(run_in_context())
    try:
        # Not asyncio.timeout, which would wait for an op that ignores its cancellation.
        await asyncio.wait([task], timeout=timeout_seconds)
    finally:
        task.cancel()
    if not task.done() or task.cancelled():
        raise OutcomeUnknown(f"{op.name} did not finish within {timeout_seconds:g} s. Outcome unknown.")
    return task.result()


def to_public_error(error: Exception, op_name: str = "") -> MatrixError:
    """Convert `error` to one that a caller or a model may see. An unexpected error's text goes only to the log.

    `op_name` is the op that raised it, and is empty for an error in Matrix's own code.
    """
    match error:
        case MatrixError():
            return error
        case ExceptionGroup(exceptions=[inner_error]):
            return to_public_error(inner_error, op_name)
        case ObjectDoesNotExist() | Http404() if op_name:
            return NotFound("Nothing matches those arguments.")
        case PermissionDenied():
            return Forbidden("You do not have the permission that this needs.")
        case ValidationError():
            return Invalid(clean_text(" ".join(error.messages)))
        case _ if isinstance(error, CONNECTION_ERRORS) and not op_name:
            logger.warning("The database is unavailable: %s", error)
            return Unavailable("The database is unavailable. Try again shortly.")
        case InternalError(__cause__=IdleInTransactionSessionTimeout()) if not op_name:
            return Unavailable("The transaction was idle for over 5 s and was rolled back. Retry the request.")
        case IntegrityError(__cause__=ForeignKeyViolation()) if Principal._meta.db_table in str(error):
            return Conflict("This account has been erased.")
    logger.error("%s failed.", op_name or "A request", exc_info=error)
    if op_name:
        return Internal(f"{op_name} failed with {type(error).__name__}. The server's log has more.", code="op_failed")
    return Internal("Something went wrong on the server. Its log has more.")
