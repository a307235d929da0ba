"""Record a user's decision on an approval, and start the request that reports it to the model."""

import json
from functools import partial

import msgspec
from django.utils import timezone

from agents import signals
from agents.core.actor import Context
from agents.core.declarations import Restrictions
from agents.core.prompts import Options
from agents.core.registry import registry
from agents.core.threads import run_sync
from agents.dispatch.approvals import can_decide, get_open_approvals, get_visible_approvals
from agents.models import Approval
from agents.policy import access
from agents.policy.profiles import get_profile
from agents.services import routing
from conversation import admission
from conversation.db.connections import run_in_db, short_transaction
from conversation.errors import Conflict, Forbidden, NotFound
from conversation.models import Origin, Principal, Request
from conversation.tracing import generate_id


async def decide_approval(ctx: Context, key: str, approved: bool, note: str = "") -> Request:
    """Approve or reject the approval `key`, and return the request that reports the decision.

    The decision and that request are stored in one transaction, so that the approved call runs at most once.
    """
    if ctx.origin != Origin.PERSON or ctx.caller:
        raise Forbidden("Only a signed-in person decides an approval.")
    approval = await run_in_db(_get_decidable_approval, ctx.principal, key)
    approval.status = Approval.Status.APPROVED if approved else Approval.Status.REJECTED
    approval.decided_by, approval.decided_at, approval.note = ctx.user, timezone.now(), note
    report_request = await routing.start_request(
        ctx, _build_report_request(approval), partial(_admit_decision, approval)
    )
    await run_sync(signals.approval_decided.send_robust, Approval, approval=approval)
    return report_request


def _get_decidable_approval(principal: Principal, key: str) -> Approval:
    """Return the approval `key`. Raise `NotFound` or `Forbidden` if `principal` may not decide it."""
    approval = get_visible_approvals(principal).filter(key=key).first()
    if approval is None:
        raise NotFound("There is no such approval.")
    if not can_decide(principal, approval, access.build_permission_checker(principal)):
        raise Forbidden("Someone else must decide this approval.")
    return approval


def _build_report_request(approval: Approval) -> Request:
    """Build the unsaved request that runs the call, if approved, and tells the model the decision."""
    approved = approval.status == Approval.Status.APPROVED
    call_text = f"{approval.target} {approval.op} {json.dumps(approval.arguments, ensure_ascii=False)}"
    outcome_text = "It runs now. If no result follows, its outcome is unknown." if approved else "It did not run."
    note_text = f" The approver's note: {json.dumps(approval.note, ensure_ascii=False)}" if approval.note else ""
    original_request = approval.request
    options = (
        Options.from_request(original_request)
        if original_request
        else Options(msgspec.convert(approval.restrictions, Restrictions))
    )
    options.note = f"The call {call_text} was {approval.status}. {outcome_text}{note_text}"
    options.approval_id = approval.pk if approved else None
    return Request(
        principal=approval.principal,
        key=generate_id(),
        trace_id=approval.trace_id,
        resume_id=original_request.key if original_request else "",
        origin=Origin.AGENT,
        activity_to=original_request.activity_to if original_request else [],
        options=options.to_dict(),
    )


@short_transaction()
def _admit_decision(approval: Approval, report_request: Request) -> tuple[Request, bool]:
    """Save the decision and admit `report_request`. Raise `Conflict` if the approval is no longer pending."""
    # The row lock ensures that only one of two concurrent decisions finds the approval pending.
    if not get_open_approvals().filter(pk=approval.pk).select_for_update(of=["self"]):
        raise Conflict("This approval is no longer pending: it was decided or withdrawn, or it expired.")
    approval.save(update_fields=["status", "decided_by", "decided_at", "note"])
    if approval.request:
        destination = admission.Destination.from_session(approval.request.session)
    else:
        destination = admission.Destination(approval.target, get_profile(registry.get(approval.target)).key)
    # The report is a turn, so a user's own decision counts against the prompt quota.
    return admission.admit_request(
        report_request, destination, admission.Quota() if approval.permission else routing.get_quota()
    )
