"""Find the principal that a user has in a tenant."""

from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib.auth import get_user_model
from django.db.models import Model

from conversation.errors import Invalid, Unauthenticated
from conversation.models import Principal
from conversation.text import KEY_LENGTH, clean_text

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser
    from django.contrib.auth.models import AnonymousUser

type AnyUser = AbstractBaseUser | AnonymousUser  # as `request.user` is typed; an anonymous one is refused
type Tenant = str | int | UUID | Model | None


def find_user_by_name(name: str) -> Any:
    """Return the user whose `USERNAME_FIELD` equals `name`, or None."""
    model = get_user_model()
    return model._default_manager.filter(**{model.USERNAME_FIELD: name}).first()


def principal_for(user: AnyUser, tenant: Tenant = "") -> Principal:
    """Return the principal of a saved `user` in `tenant`, creating it on first use."""
    if not user or getattr(user, "is_anonymous", False):
        raise Unauthenticated("Matrix acts for a signed-in user, and this call has none.")
    if not isinstance(user, get_user_model()) or user.pk is None:
        raise Invalid(f"user: expected a saved {get_user_model().__name__}, not this {type(user).__name__}.")
    principal, _ = Principal.objects.get_or_create(user_id=user.pk, tenant=_get_tenant_key(tenant))
    principal.user = user
    return principal


def _get_tenant_key(tenant: Tenant) -> str:
    """Return `tenant` as it is stored. A model instance maps to its primary key, and None to no tenant."""
    value = getattr(tenant, "pk", tenant)
    if tenant is not None and value is None:
        raise Invalid(f"tenant: this {type(tenant).__name__} is not saved, so it has no primary key.")
    key = "" if value is None else str(value)
    if len(key) > KEY_LENGTH or clean_text(key) != key:
        raise Invalid(f"tenant: expected valid text of at most {KEY_LENGTH} characters.")
    return key
