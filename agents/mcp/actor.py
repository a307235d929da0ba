"""An MCP server as an actor, whose ops are the server's tools."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock
from time import monotonic
from typing import ClassVar

from agents.actors import Actor
from agents.core.ops import Op
from agents.mcp import background
from agents.mcp.conf import McpServer, McpSettings
from conversation.errors import Unavailable

FIRST_LISTING_SECONDS = 8  # how long a silent server can delay start-up; its tools may still come later

_listings: dict[type[McpActor], tuple[Future[None], float]] = {}
_listings_lock = Lock()


class McpActor(Actor):
    """An actor whose ops are the tools of `server`."""

    server: ClassVar[McpServer]
    is_listed: ClassVar[bool] = False

    @classmethod
    async def load_ops(cls) -> None:
        """Wait for the first tool listing, up to FIRST_LISTING_SECONDS. Raise Unavailable if none has succeeded."""
        if cls not in _listings or not _listings[cls][0].done():
            first_attempt, deadline = _start_listing(cls)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(first_attempt), deadline - monotonic())
        if not cls.is_listed:
            raise Unavailable(f"The MCP server at {cls.mount} has not answered yet. Try again shortly.")


def _start_listing(actor: type[McpActor]) -> tuple[Future[None], float]:
    with _listings_lock:
        if actor not in _listings:
            first_attempt: Future[None] = Future()
            first_attempt.set_running_or_notify_cancel()  # so that a waiter who gives up cannot cancel it
            _listings[actor] = first_attempt, monotonic() + FIRST_LISTING_SECONDS
            background.submit(_run_listing(actor, first_attempt))
        return _listings[actor]


async def _run_listing(actor: type[McpActor], first_attempt: Future[None]) -> None:
    from agents.mcp.catalog import sync_tools

    def set_ops(ops: dict[str, Op]) -> None:
        actor.ops, actor.is_listed = ops, True

    await sync_tools(actor, actor.server, first_attempt, set_ops)


def mount_configured_servers() -> None:
    """Define an McpActor for each server in the settings."""
    for mount, server in McpSettings.load().mcp_servers.items():
        fields = {"mount": mount, "server": server, "purpose": server.purpose, "permission": server.permission}
        type(mount, (McpActor,), {**fields, "__module__": __name__})
