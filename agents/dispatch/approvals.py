"""Op calls that wait for a person's approval. No turn stays open for them: a decision starts a new request."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Annotated, Any, NamedTuple, TypedDict

import msgspec
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from agents import signals
from agents.core.actor import BaseActor, Context
from agents.core.conf import AgentSettings
from agents.core.ops import Op
from agents.core.payloads import to_json
from agents.core.threads import run_sync, run_sync_or_async
from agents.models import Approval
from agents.policy import access
from conversation.db.connections import run_in_db, short_transaction
from conversation.errors import MatrixError, TooMany
from conversation.models import Principal
from conversation.schemas import Timestamp, describe_choices
from conversation.text import clean_text
from conversation.tracing import generate_id

MAX_PENDING_PER_USER = 200
PENDING = Approval.Status.PENDING


class ApprovalPending(MatrixError):
    """Raised when a call needs approval. It also propagates through any op that made the call."""

    code = "approval_pending"

    def __init__(self, approval: Approval) -> None:
        super().__init__("This call has not run. It waits for approval, and you will be told the decision.")
        self.approval_id = approval.key


class ApprovalRequirement(NamedTuple):
    """Who must approve a call, and the summary that they see."""

    permission: str  # empty when the user decides
    summary: str


async def get_requirement(
    ctx: Context, actor: type[BaseActor], op: Op, arguments: dict[str, Any]
) -> ApprovalRequirement | None:
    """Return the approval that this call of `op` needs, or None if it may run now."""
    rule = await run_sync_or_async(op.approval, ctx, **arguments) if callable(op.approval) else op.approval
    rule, summary = rule if isinstance(rule, tuple) else (rule, "")
    if rule and not isinstance(rule, bool | str):
        raise TypeError(f"The approval of {op.name} must be True, False or a permission, not {rule!r}.")
    # The required permission may have changed since the call was approved. Then it needs a new approval.
    if ctx.approval.is_granted and rule in (True, ctx.approval.permission):
        return None
    is_restricted = ctx.restrictions.tools == "approve" or (
        ctx.by_model and access.get_effective_regime(actor) == "strict"
    )
    is_required_by_policy = is_restricted and not (op.read_only or ctx.approval.is_granted or ctx.approval.is_inherited)
    if not (rule or is_required_by_policy):
        return None
    return ApprovalRequirement(rule if isinstance(rule, str) else "", clean_text(str(summary)))


async def request_approval(
    ctx: Context, actor: type[BaseActor], op: Op, payload: Mapping[str, Any], requirement: ApprovalRequirement
) -> Approval:
    """Return the pending approval of this call. If it is new, send `approval_requested`."""
    approval, created = await run_in_db(_get_or_create_approval, ctx, actor, op, to_json(dict(payload)), requirement)
    if created:
        await run_sync(signals.approval_requested.send_robust, Approval, approval=approval)
    return approval


@short_transaction()
def _get_or_create_approval(
    ctx: Context, actor: type[BaseActor], op: Op, arguments: Any, requirement: ApprovalRequirement
) -> tuple[Approval, bool]:
    list(Principal.objects.filter(pk=ctx.principal.pk).select_for_update(no_key=True).values_list("pk"))
    open_approvals = get_open_approvals().filter(principal=ctx.principal)
    # Reuse an identical pending call, so that a model's retry cannot run the op twice.
    call_fields = {"session": ctx.session, "target": actor.mount, "op": op.name, "arguments": arguments}
    if existing := open_approvals.filter(**call_fields, permission=requirement.permission).first():
        return existing, False
    if open_approvals.count() >= MAX_PENDING_PER_USER:
        raise TooMany(f"{MAX_PENDING_PER_USER} calls already wait for approval.")
    approval = Approval.objects.create(
        **call_fields,
        key=generate_id(),
        principal=ctx.principal,
        request_id=[*ctx.request.ancestors, ctx.request.pk][0] if ctx.request else None,
        trace_id=ctx.trace_id,
        caller=ctx.caller.mount if ctx.caller else "",
        restrictions=msgspec.to_builtins(ctx.restrictions),
        summary=requirement.summary or op.description.partition("\n")[0] or f"{actor.mount} {op.name}",
        permission=requirement.permission,
        expires_at=timezone.now() + timedelta(hours=AgentSettings.load().approval_hours),
    )
    return approval, True


def get_open_approvals() -> QuerySet[Approval]:
    """Return the pending approvals that have not expired and whose request is not cancelled."""
    return Approval.objects.filter(status=PENDING, expires_at__gt=Now()).exclude(request__cancel_requested=True)


def close_stale_approvals(approvals: QuerySet[Approval] | None = None) -> None:
    """Mark pending `approvals` (by default, all) as withdrawn if their request was cancelled, or as expired.

    This only updates the stored status: a decision on such an approval is rejected either way.
    """
    pending = (Approval.objects.all() if approvals is None else approvals).filter(status=PENDING)
    pending.filter(request__cancel_requested=True).update(status=Approval.Status.WITHDRAWN)
    pending.filter(expires_at__lte=Now()).update(status=Approval.Status.EXPIRED)


def get_visible_approvals(principal: Principal) -> QuerySet[Approval]:
    """Return the approvals that `principal` requested, decided or may decide in their tenant, newest first."""
    is_permitted = access.build_permission_checker(principal)
    tenant_approvals = Approval.objects.filter(principal__tenant=principal.tenant)
    permissions = (
        tenant_approvals.filter(status=PENDING).exclude(permission="").values_list("permission", flat=True).distinct()
    )
    is_visible = Q(principal=principal) | Q(decided_by=principal.user_id)
    is_visible |= Q(status=PENDING, permission__in=list(filter(is_permitted, permissions)))
    return tenant_approvals.filter(is_visible).select_related("principal__user", "request__session").order_by("-id")


def can_decide(principal: Principal, approval: Approval, is_permitted: Callable[[str], bool]) -> bool:
    """Return whether `principal` may decide `approval`: their own, or another's if it needs a permission they have."""
    is_requester = approval.principal_id == principal.pk
    return not is_requester and is_permitted(approval.permission) if approval.permission else is_requester


class ApprovalSchema(TypedDict):
    """A call that needs or needed approval."""

    approvalId: str
    sessionId: str | None
    requestId: str | None
    target: str
    op: str
    arguments: dict[str, Any]
    summary: str
    status: Annotated[str, describe_choices(Approval.Status)]
    note: str
    requestedBy: str
    canDecide: bool
    createdAt: Timestamp
    expiresAt: Timestamp


def to_dict(principal: Principal, approval: Approval, is_permitted: Callable[[str], bool]) -> ApprovalSchema:
    """Return `approval` as the API reports it to `principal`."""
    request = approval.request
    return {
        "approvalId": approval.key,
        "sessionId": request.session.key if request else None,
        "requestId": request.key if request else None,
        "target": approval.target,
        "op": approval.op,
        "arguments": approval.arguments,
        "summary": approval.summary,
        "status": approval.status,
        "note": approval.note,
        "requestedBy": approval.principal.user.get_username(),
        "canDecide": approval.status == PENDING and can_decide(principal, approval, is_permitted),
        "createdAt": approval.created_at.isoformat(),
        "expiresAt": approval.expires_at.isoformat(),
    }
