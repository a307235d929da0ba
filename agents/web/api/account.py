"""Routes for the caller's account: identity, usage, permitted actors, approvals and API tokens."""

from typing import Annotated

from django.http import JsonResponse
from ninja import Field, Query, Router

from agents.core.conf import AgentSettings
from agents.core.default_actor import list_promptable_mounts
from agents.core.registry import registry
from agents.dispatch import approvals
from agents.dispatch.snapshots import ActorSchema, describe_permitted_actors
from agents.models import Approval
from agents.policy import access, tokens
from agents.policy.budgets import get_daily_budget
from agents.providers import get_provider
from agents.web.api.auth import AuthenticatedRequest
from agents.web.api.document import ResponseSpec
from agents.web.api.paging import OffsetPaging, Paging, paginate_list, paginate_queryset
from agents.web.api.schemas import (
    Account,
    IssuedToken,
    ModelSummary,
    Ok,
    Page,
    TokenSchema,
    token_to_dict,
    usage_to_dict,
)
from agents.web.api.unknown_fields import StrictBody
from conversation.errors import Forbidden, MatrixError, NotFound
from conversation.models import Principal
from conversation.text import CLEAN_TEXT_VALIDATOR, Key

USAGE_DAYS = 30

router = Router(tags=["account"])


class ApprovalFilter(Paging):
    """The query parameters of `GET /approvals`."""

    status: Approval.Status | None = None
    session_id: Key | None = Field(None, alias="sessionId")


class NewToken(StrictBody):
    """The body of `POST /tokens`."""

    name: Annotated[str, Field(min_length=1, max_length=100), CLEAN_TEXT_VALIDATOR]


def _get_default_target(principal: Principal) -> str | None:
    """Return the mount that a chat without a `target` opens, among the actors that `principal` may use."""
    has_permission = access.build_permission_checker(principal)
    return next(iter(list_promptable_mounts(actor for actor in registry if has_permission(actor.permission))), None)


@router.get("/me", operation_id="me")
def get_account(request: AuthenticatedRequest) -> Account:
    """Return the caller's identity, recent usage and daily budget, with the site's default model and features."""
    principal, settings = request.auth, AgentSettings.load()
    budget_tokens, budget_cost = get_daily_budget(principal)
    return {
        "username": principal.user.get_username(),
        "tenant": principal.tenant,
        "principalId": str(principal.pk),
        "defaultTarget": _get_default_target(principal),
        "model": _build_model_summary(),
        "usage": [usage_to_dict(day) for day in principal.usage.order_by("-day")[:USAGE_DAYS]],
        "budget": {"tokens": budget_tokens, "cost": budget_cost},
        "features": {"tokens": settings.is_feature_enabled("tokens"), "import": settings.is_feature_enabled("import")},
    }


def _build_model_summary() -> ModelSummary:
    """Return the name and capabilities of the site's default model."""
    try:
        provider = get_provider()
    except MatrixError:  # There is no default model: each profile of the host project names its own.
        return {"name": "", "starter": False, "tools": True}
    return {"name": provider.name, "starter": provider.is_starter, "tools": provider.uses_tools}


@router.get("/actors")
def list_actors(request: AuthenticatedRequest, paging: Query[OffsetPaging]) -> Page[ActorSchema]:
    """List the actors and ops that the caller may use."""
    return paginate_list(describe_permitted_actors(request.auth), paging)


@router.get("/approvals")
def list_approvals(request: AuthenticatedRequest, params: Query[ApprovalFilter]) -> Page[approvals.ApprovalSchema]:
    """List the approvals that the caller may see."""
    approvals.close_stale_approvals(request.auth.approvals.all())
    queryset = approvals.get_visible_approvals(request.auth)
    if params.status:
        queryset = queryset.filter(status=params.status)
    if params.session_id:
        queryset = queryset.filter(principal=request.auth, request__session__key=params.session_id)
    has_permission = access.build_permission_checker(request.auth)
    return paginate_queryset(
        queryset, params, lambda approval: approvals.to_dict(request.auth, approval, has_permission), "arguments"
    )


@router.get("/tokens")
def list_tokens(request: AuthenticatedRequest, paging: Query[Paging]) -> Page[TokenSchema]:
    """List the caller's API tokens, newest first."""
    return paginate_queryset(request.auth.tokens.order_by("-id"), paging, token_to_dict)


@router.post("/tokens")
def create_token(
    request: AuthenticatedRequest, body: NewToken
) -> Annotated[JsonResponse, ResponseSpec(IssuedToken, status=201)]:
    """Create an API token. Only this response contains its secret."""
    if not AgentSettings.load().is_feature_enabled("tokens"):
        raise Forbidden("API tokens are switched off on this site.")
    if request.credential.token_id:  # Otherwise a stolen token could create one that survives its revocation.
        raise Forbidden("A token cannot make another. Sign in to make one.")
    token, secret = tokens.issue_token(request.auth, body.name)
    return JsonResponse(IssuedToken(**token_to_dict(token), token=secret), status=201)


@router.delete("/tokens/{int:token_id}")
def revoke_token(request: AuthenticatedRequest, token_id: int) -> Ok:
    """Delete one of the caller's API tokens."""
    if not request.auth.tokens.filter(pk=token_id).delete()[0]:
        raise NotFound("There is no such token.")
    return {"ok": True}
