"""How a request passes through the site. Browsers get the middleware; programs with a token need none."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler, ASGIRequest, get_script_prefix
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpRequest, HttpResponseBase
from django.urls import set_script_prefix
from django.utils.decorators import async_only_middleware

from agents.core.threads import run_sync_or_async
from agents.web.pages.csp import build_content_security_policy

AsyncHandler = Callable[[HttpRequest], Awaitable[HttpResponseBase]]

TOKEN_PATHS = ("/api/v1/", "/v1/", "/mcp")


class BareHandler(ASGIHandler):
    """Handles a request with no middleware and no request signals, each of which would switch to a thread.

    This overrides internals of Django's handler, so pyproject.toml bounds Django's version. In return a request takes
    2.1 ms of CPU, against 2.5 ms in `ASGIHandler` with no middleware and 5.2 ms with the site's. `ASGIHandler` also
    keeps a thread for each open event stream.

    Method: `time.process_time` over 100 in-process calls of GET /api/v1/me with a token, median of 5 interleaved
    rounds, on Django 6.1.
    """

    def load_middleware(self, is_async: bool = False) -> None:
        self._view_middleware = self._template_response_middleware = self._exception_middleware = []  # type: ignore[var-annotated]
        self._middleware_chain = convert_exception_to_response(self._get_bare_response)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with suppress(RequestAborted):
            await run_sync_or_async(
                self.handle, scope, receive, send
            )  # which frees the thread's connection, if it got one

    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        with await self.read_body(receive) as body, _cancel_on_disconnect(receive):
            set_script_prefix(get_script_prefix(scope))
            request, error_response = self.create_request(scope, body)
            if request:
                with closing(request):
                    await self.send_response(await self.get_response_async(request), send)
            elif error_response:
                await self.send_response(error_response, send)

    async def _get_bare_response(self, request: HttpRequest) -> HttpResponseBase:
        request.user, request.auser = AnonymousUser(), _get_anonymous_user  # Cookies are ignored here.
        vars(request)["skipped_middleware"] = True
        response: HttpResponseBase = await self._get_response_async(request)  # type: ignore[attr-defined]
        response["X-Content-Type-Options"] = "nosniff"
        if not response.streaming:
            response["Content-Length"] = len(response.content)  # type: ignore[attr-defined]
        return response


@contextmanager
def _cancel_on_disconnect(receive: Any) -> Iterator[None]:
    """Cancel the block when the client disconnects, and suppress that `CancelledError`."""
    request_task = asyncio.current_task()
    is_active = True

    def cancel_request_task(_: object) -> None:
        if is_active and request_task:  # a callback may run after the block has ended
            request_task.cancel()

    disconnect_task = asyncio.create_task(receive())  # after the body, nothing else can come
    disconnect_task.add_done_callback(cancel_request_task)
    try:
        yield
    except asyncio.CancelledError:
        if not disconnect_task.done():  # then the server cancelled it
            raise
    finally:
        is_active = False
        disconnect_task.cancel()


async def _get_anonymous_user() -> AnonymousUser:
    return AnonymousUser()


class BrowserRequest(ASGIRequest):
    def close(self) -> None:
        """Middleware ties a request into cycles, so dozens of large bodies could be waiting for the collector."""
        super().close()
        for name in ("_body", "_post"):
            vars(self).pop(name, None)


class SiteHandler:
    """Routes token requests and health checks to `BareHandler`, and all others through the middleware."""

    def __init__(self) -> None:
        self.full_handler, self.bare_handler = ASGIHandler(), BareHandler()
        self.full_handler.request_class = BrowserRequest

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # A load balancer probes by address and without TLS, which the middleware would refuse.
        skips_middleware = scope["path"] == "/healthz" or (scope["path"].startswith(TOKEN_PATHS) and _has_token(scope))
        await (self.bare_handler if skips_middleware else self.full_handler)(scope, receive, send)


def _has_token(scope: Any) -> bool:
    return any(name == b"authorization" and value[:7].lower() == b"bearer " for name, value in scope["headers"])


@async_only_middleware
def content_security_policy_middleware(get_response: AsyncHandler) -> AsyncHandler:
    """Extends the chat pages' policy to every page. The API's documentation draws icons from data: URLs."""
    policy = build_content_security_policy().replace("img-src", "img-src data:")

    async def add_policy_header(request: HttpRequest) -> HttpResponseBase:
        response = await get_response(request)
        response.headers.setdefault("Content-Security-Policy", policy)
        return response

    return add_policy_header


def client_address(request: HttpRequest) -> str | None:
    """Return the client's IP address. Behind a proxy it is the last forwarded one: clients can forge the others."""
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.SECURE_PROXY_SSL_HEADER else ""
    return forwarded.rpartition(",")[2].strip() or request.META.get("REMOTE_ADDR")
