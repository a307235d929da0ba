"""Connections to one MCP server. It may keep state for each, so principals share none unless the operator says so."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import CallToolResult
from pydantic import ValidationError

from agents.mcp.background import create_background_task
from agents.mcp.conf import McpServer
from agents.mcp.listing import repair_listing
from conversation.errors import MatrixError, OutcomeUnknown, Unavailable
from conversation.text import clean_text, truncate_text

CONNECT_SECONDS = 60  # a command may have to download its package first
PROBE_SECONDS = 10
IDLE_SECONDS = 600
MAX_ERROR_BYTES = 4000

Owner = tuple[int | None, frozenset[tuple[str, str]]]  # a principal and their credentials
SHARED_OWNER: Owner = (None, frozenset())


def build_tool_error(message: str) -> MatrixError:
    """Build a `tool_failed` error from the server's `message`."""
    error = MatrixError(truncate_text(clean_text(message), MAX_ERROR_BYTES) or "The tool failed.", code="tool_failed")
    error.status = 502
    return error


class Connection:
    """One task enters and leaves the SDK's client, as its cancel scopes demand."""

    def __init__(self, server: McpServer, credentials: dict[str, str]) -> None:
        self.calls = 0
        self.used_at = monotonic()
        self.opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.task = create_background_task(self._run_client(server, credentials))

    async def _run_client(self, server: McpServer, credentials: dict[str, str]) -> None:
        try:
            async with asyncio.timeout(CONNECT_SECONDS) as connecting, _open_client(server, credentials) as client:
                connecting.reschedule(None)
                self.opened.set_result(client)
                while self.calls or monotonic() - self.used_at < IDLE_SECONDS:
                    await asyncio.sleep(IDLE_SECONDS / 10)
        except Exception as error:
            if not self.opened.done():
                self.opened.set_exception(error)
        finally:
            if not self.opened.done():
                self.opened.set_exception(ConnectionAbortedError())
            self.opened.exception()  # whoever waited for it may have gone

    async def is_alive(self) -> bool:
        """Probe the connection with a harmless request, because a call on a dead one has an unknown outcome."""
        if not self.opened.done():
            return True
        with suppress(Exception):
            await asyncio.wait_for(self.opened.result().list_tools(), PROBE_SECONDS)
            return True
        return self.calls > 1 and not self.task.done()  # it may only be busy with another call


@asynccontextmanager
async def _open_client(server: McpServer, credentials: dict[str, str]) -> AsyncIterator[Client]:
    async with AsyncExitStack() as stack:
        transport: Any
        if server.url:
            timeout = httpx2.Timeout(PROBE_SECONDS, read=None)  # an op has a time limit of its own
            http = httpx2.AsyncClient(headers=server.headers, timeout=timeout)
            http.headers.update(credentials)  # unlike a dict's, this replaces a name in any case
            transport = streamable_http_client(
                server.url, http_client=await stack.enter_async_context(http), keep_open_on_network_error=True
            )
        else:
            program, *arguments = server.command
            transport = StdioServerParameters(
                command=program, args=arguments, env=server.env | credentials, cwd=server.cwd
            )
        # A result that misses its schema is still the outcome of a call that ran.
        client = Client(transport, cache=None, validate_tool_results=False, middleware=[repair_listing])
        yield await stack.enter_async_context(client)


class Connections:
    """A pool of connections to one server, by owner."""

    def __init__(self, mount: str, server: McpServer) -> None:
        self._mount, self._server = mount, server
        self._open: dict[Owner, Connection] = {}

    async def call(self, owner: Owner, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        """Call `tool` on the connection of `owner`."""
        async with self.client(owner) as client:
            try:
                return await client.call_tool(tool, arguments)
            except ConnectionClosedError:
                raise OutcomeUnknown(f"The MCP server at {self._mount} went away. Outcome unknown.") from None
            except MCPError as error:
                raise build_tool_error(error.error.message) from None
            except ValidationError:
                message = f"The MCP server at {self._mount} sent a malformed result. Outcome unknown."
                raise OutcomeUnknown(message) from None

    @asynccontextmanager
    async def client(self, owner: Owner) -> AsyncIterator[Client]:
        """Yield a connected client for `owner`, reconnecting if necessary."""
        if existing := self._open.get(owner):
            async with _track_call(existing):
                if not await existing.is_alive():
                    self._close(owner, existing)
        connection = self._open.get(owner) or self._connect(owner)
        async with _track_call(connection):
            await asyncio.wait([connection.opened])  # a shield would log its error, which may quote a key
            try:
                client = connection.opened.result()
            except Exception as error:
                raise Unavailable(f"The MCP server at {self._mount} cannot be reached. Nothing was sent.") from error
            yield client

    def _connect(self, owner: Owner) -> Connection:
        user_connections = {key: connection for key, connection in self._open.items() if key != SHARED_OWNER}
        if owner != SHARED_OWNER and len(user_connections) >= self._server.connections:
            eviction_key = min(
                user_connections, key=lambda key: (user_connections[key].calls, user_connections[key].used_at)
            )
            if user_connections[eviction_key].calls:
                raise Unavailable(f"Every connection to the MCP server at {self._mount} is busy. Try again shortly.")
            self._close(eviction_key, user_connections[eviction_key])
        connection = self._open[owner] = Connection(self._server, dict(owner[1]))
        return connection

    def _close(self, owner: Owner, connection: Connection) -> None:
        if self._open.get(owner) is connection:
            del self._open[owner]
            connection.task.cancel()


@asynccontextmanager
async def _track_call(connection: Connection) -> AsyncIterator[None]:
    connection.calls += 1
    try:
        yield
    finally:
        connection.calls -= 1
        connection.used_at = monotonic()
