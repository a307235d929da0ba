"""Authentication of requests. The principal always comes from here, never from a payload."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils import timezone

from agents.core.conf import AgentSettings
from agents.models import Token
from agents.policy import tokens
from conversation.db.batch_loader import BatchLoader
from conversation.db.connections import run_in_db
from conversation.errors import Unauthenticated
from conversation.mailbox import wake_runners
from conversation.models import Principal
from conversation.principals import principal_for


@dataclass(frozen=True)
class Credential:
    """An authenticated principal, and how it was authenticated."""

    principal: Principal
    token_id: int | None = None
    by_cookie: bool = False  # a browser sends cookies automatically, so the request's origin must be checked
    session_key: str | None = None


_find_token = BatchLoader(tokens.find_tokens)


async def authenticate_request(request: HttpRequest) -> Credential:
    """Authenticate `request` by Matrix token, MATRIX_AUTHENTICATE or session cookie, or raise Unauthenticated."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    bearer = secret.strip() if scheme.lower() == "bearer" else ""
    if not bearer.startswith(tokens.PREFIX):
        return await run_in_db(_authenticate_with_site, request, bearer)
    token = await _find_token(bearer) if AgentSettings.load().is_feature_enabled("tokens") else None
    if token and token.principal.user.is_active:
        return Credential(token.principal, token_id=token.pk)
    raise Unauthenticated("That token is unknown or has been revoked.")


def _authenticate_with_site(request: HttpRequest, bearer: str) -> Credential:
    config = AgentSettings.load()
    if config.authenticate and _is_signed_in(user := config.authenticate(request)):
        return Credential(_get_principal(request, user))
    if not bearer and _is_signed_in(user := getattr(request, "user", None)):
        session = getattr(request, "session", None)
        return Credential(_get_principal(request, user), by_cookie=True, session_key=session and session.session_key)
    raise Unauthenticated("Sign in, or send a token as `Authorization: Bearer TOKEN`.")


def get_request_principal(request: HttpRequest) -> Principal:
    """Return the principal of `request.user`, for a page whose user the site has already authenticated."""
    return _get_principal(request, request.user)


def _is_signed_in(user: Any) -> bool:
    return bool(user and user.is_authenticated and user.is_active)


def _get_principal(request: HttpRequest, user: Any) -> Principal:
    get_tenant = AgentSettings.load().tenant
    return principal_for(user, get_tenant(request) if get_tenant else None)


def find_expired_credentials(credentials: Collection[Credential]) -> list[Credential]:
    """Return the `credentials` whose token, login session, principal or password is no longer valid.

    The number of queries does not depend on the number of credentials.
    """
    user_ids = {credential.principal.user_id for credential in credentials}
    users = get_user_model()._default_manager.filter(pk__in=user_ids)
    password_hashes = {user.pk: user.password for user in users if user.is_active}
    principals = Principal.objects.filter(pk__in={credential.principal.pk for credential in credentials})
    valid_principal_ids = set(principals.values_list("pk", flat=True))
    token_ids = {credential.token_id for credential in credentials if credential.token_id}
    valid_token_ids = set(Token.objects.filter(pk__in=token_ids).values_list("pk", flat=True))
    session_keys = {credential.session_key for credential in credentials if credential.session_key}
    valid_session_keys = _find_valid_session_keys(session_keys)

    def is_valid(credential: Credential) -> bool:
        user = credential.principal.user
        if credential.token_id:
            return user.pk in password_hashes and credential.token_id in valid_token_ids
        is_signed_in = credential.session_key is None or credential.session_key in valid_session_keys
        return (
            is_signed_in
            and credential.principal.pk in valid_principal_ids
            and password_hashes.get(user.pk) == user.password
        )

    return [credential for credential in credentials if not is_valid(credential)]


def _find_valid_session_keys(keys: set[str]) -> set[str]:
    store_class = import_module(settings.SESSION_ENGINE).SessionStore
    if not hasattr(store_class, "get_model_class"):
        return {key for key in keys if store_class(key).load()}
    sessions = store_class.get_model_class().objects.filter(session_key__in=keys, expire_date__gt=timezone.now())
    return set(sessions.values_list("session_key", flat=True))


@receiver(post_delete, sender=Token)
@receiver(post_delete, sender=Principal)
def _recheck_sockets(**_: object) -> None:
    wake_runners("credentials")


@receiver(post_save, sender=settings.AUTH_USER_MODEL)
def _recheck_sockets_if_deactivated(instance: Any, **_: object) -> None:
    if not instance.is_active:
        wake_runners("credentials")
