"""Authentication for the HTTP API."""

from django.http import HttpRequest
from ninja.security import HttpBearer
from ninja.utils import check_csrf

from agents.policy.identity import Credential, authenticate_request
from conversation.db.connections import run_in_db
from conversation.errors import Forbidden
from conversation.models import Principal


class AuthenticatedRequest(HttpRequest):
    """The type of a route's `request`, with the attributes that authentication sets."""

    auth: Principal
    credential: Credential


class TokenOrCookieAuth(HttpBearer):
    """Accepts a bearer token, or a session cookie with a CSRF token."""

    async def __call__(self, request: HttpRequest) -> Principal:
        return await self.authenticate(request, "")

    async def authenticate(self, request: HttpRequest, token: str) -> Principal:
        """Return the caller's principal and set `request.credential`. `token` is unused: the header is read again."""
        credential = await authenticate_request(request)
        # `check_csrf` can block, because it may read the session or parse a form.
        csrf_failure = await run_in_db(check_csrf, request) if credential.by_cookie else None
        if csrf_failure:
            raise Forbidden("The CSRF check failed. Send the X-CSRFToken header, or use a token.")
        vars(request)["credential"] = credential
        return credential.principal
