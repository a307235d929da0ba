"""Adds the websocket and the runtime to a project's ASGI application. Safe to import before Django is set up."""

from collections.abc import Awaitable, Callable
from typing import Any

from django.core.handlers.asgi import ASGIHandler

Application = Callable[[Any, Any, Any], Awaitable[None]]


def with_matrix(application: Application) -> Application:
    """Wrap `application` to serve Matrix's websocket and run the runtime. Everything else is passed through."""
    from agents.runtime import lifecycle
    from agents.web.websocket.handshake import is_inbox_scope, open_inbox

    django_handler = ASGIHandler()

    async def handle_scope(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await _handle_lifespan(application, scope, receive, send)
        await lifecycle.start_runtime()  # daphne has no lifespan
        if scope["type"] == "websocket" and is_inbox_scope(scope):
            return await open_inbox(django_handler, scope, receive, send)
        return await application(scope, receive, send)

    return handle_scope


async def _handle_lifespan(application: Application, scope: Any, receive: Any, send: Any) -> None:
    """Start and stop the runtime on lifespan events, and acknowledge any that `application` does not handle."""
    from agents.runtime import lifecycle

    event_types: list[str] = []

    async def receive_event() -> Any:
        event = await receive()
        event_types.append(event["type"])
        await (lifecycle.start_runtime() if event["type"] == "lifespan.startup" else lifecycle.stop_runtime())
        return event

    try:
        await application(scope, receive_event, send)
    except Exception:
        if event_types:  # Django and Channels raise before the first event, because they do not support lifespan
            raise
    while "lifespan.shutdown" not in event_types:
        await send({"type": f"{(await receive_event())['type']}.complete"})
