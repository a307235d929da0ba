"""The signed-in staff user: their principal, their tenant restriction and the logging of their reads."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from agents.core.conf import AgentSettings
from agents.policy.identity import get_request_principal
from conversation.models import Principal
from conversation.text import truncate_text
from memory.access import log_staff_access

MAX_DETAIL_BYTES = 2000


def get_principal(request: HttpRequest) -> Principal:
    """Return the staff user's principal, cached on `request`."""
    if "matrix_staff" not in vars(request):
        vars(request)["matrix_staff"] = get_request_principal(request)
    cached: Principal = vars(request)["matrix_staff"]
    return cached


def _has_tenants() -> bool:
    return AgentSettings.load().tenant is not None


def is_confined(request: HttpRequest) -> bool:
    """Return whether the staff user is restricted to the request's tenant."""
    return _has_tenants() and not getattr(request.user, "is_superuser", False)


def sees_all_tenants(request: HttpRequest) -> bool:
    """Return whether tenants are configured and the staff user may see all of them."""
    return _has_tenants() and not is_confined(request)


def filter_by_tenant[M: Model](
    request: HttpRequest, rows: QuerySet[M], field: str = "principal__tenant"
) -> QuerySet[M]:
    """Restrict `rows` to the request's tenant, through the lookup `field`, if the staff user is confined to it."""
    return rows.filter(**{field: get_principal(request).tenant}) if is_confined(request) else rows


def has_permissions(request: HttpRequest, *permissions: str) -> bool:
    """Return whether the staff user has all of `permissions`."""
    user: Any = request.user
    return all(map(user.has_perm, permissions))


def find_principals(username: str) -> QuerySet[Principal]:
    """Return the principals of the user `username`, in every tenant."""
    return Principal.objects.filter(**{f"user__{get_user_model().USERNAME_FIELD}": username})


def log_access(request: HttpRequest, action: str, owned_labels: Iterable[tuple[int, str]], trace_id: str = "") -> None:
    """Write one access record per owner from (owner id, row label) pairs. Memories have their own function."""
    labels_by_owner: dict[int, list[str]] = defaultdict(list)
    for owner_id, label in owned_labels:
        labels_by_owner[owner_id].append(label)
    log_staff_access(
        get_principal(request),
        action,
        {
            owner_id: {
                "trace_id": trace_id,
                "detail": truncate_text(", ".join(dict.fromkeys(labels)), MAX_DETAIL_BYTES),
            }
            for owner_id, labels in labels_by_owner.items()
        },
    )
