"""Synchronizes an actor's ops with its server's tools."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mcp.types import Tool

from agents.core.actor import BaseActor, Context
from agents.core.ops import Op
from agents.core.registry import registry
from agents.core.threads import run_sync_or_async
from agents.mcp import background
from agents.mcp.conf import McpServer
from agents.mcp.connections import CONNECT_SECONDS, SHARED_OWNER, Connections, Owner
from agents.mcp.listing import list_all_tools
from agents.mcp.results import convert_result
from agents.mcp.validation import ArgumentValidator
from conversation.text import clean_json, clean_text, truncate_text

RELIST_SECONDS = 60
DESCRIPTION_BYTES = 4000
LEGAL_NAME = re.compile(r"[A-Za-z0-9_./-]{1,128}")  # the specification's; no server can name a `$` op

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ToolOp(Op):
    """An op that calls an MCP tool."""

    validator: ArgumentValidator = field(kw_only=True)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the tool's arguments."""
        return {"properties": {}, **self.validator.schema}

    def validate(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        """Validate `payload` against the tool's schema, and return it as the handler's `arguments`."""
        self.validator.validate(dict(payload))
        return {"arguments": dict(payload)}


async def sync_tools(
    actor: type[BaseActor], server: McpServer, first_attempt: Future[None], set_ops: Callable[[dict[str, Op]], None]
) -> None:
    """List the server's tools periodically, and pass them as ops to `set_ops` when they change.

    The ops remain while the server is down, so that prompts stay cached and calls fail with a clear error.
    """
    connections = Connections(actor.mount, server)
    declared, listed, failures = actor.ops, None, 0
    while not first_attempt.done() or registry.find(actor.mount) is actor:
        try:
            tools = await asyncio.wait_for(_list_tools(connections), 2 * CONNECT_SECONDS)
        except Exception as error:
            if not failures:
                logger.warning("The MCP server at %s does not answer: %s", actor.mount, _describe_error(error))
            failures += 1
        else:
            if tools != listed:
                offered = await asyncio.to_thread(_build_ops, server, connections, tools)  # large schemas are slow
                set_ops({**offered, **declared})
                registry.version += 1
            listed, failures = tools, 0
        if not first_attempt.done():
            first_attempt.set_result(None)
        await asyncio.sleep(min(failures or RELIST_SECONDS, RELIST_SECONDS))


def _describe_error(error: BaseException) -> str:
    error = error.__cause__ or error
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return repr(error)


async def _list_tools(connections: Connections) -> list[Tool]:
    async with connections.client(SHARED_OWNER) as client:
        return await list_all_tools(client)


def _build_ops(server: McpServer, connections: Connections, tools: list[Tool]) -> dict[str, ToolOp]:
    return {tool.name: _build_op(server, connections, tool) for tool in tools if _is_enabled(server, tool)}


def _is_read_only(server: McpServer, tool: Tool) -> bool:
    """Return whether the operator vouches that `tool` does not write, by its name or by trusting the server."""
    if server.read_only is not None:
        return tool.name in server.read_only
    return server.trust_annotations and bool(tool.annotations and tool.annotations.read_only_hint)


def _is_enabled(server: McpServer, tool: Tool) -> bool:
    return bool(LEGAL_NAME.fullmatch(tool.name)) and (server.tools is None or tool.name in server.tools)


def _build_op(server: McpServer, connections: Connections, tool: Tool) -> ToolOp:
    async def call(_: BaseActor, ctx: Context, arguments: dict[str, Any]) -> Any:
        credentials = await run_sync_or_async(server.credentials, ctx) if server.credentials else {}
        owner: Owner = SHARED_OWNER if server.shared else (ctx.principal.pk, frozenset(credentials.items()))
        result = await asyncio.wrap_future(background.submit(connections.call(owner, tool.name, arguments)))
        return convert_result(result)

    read_only = _is_read_only(server, tool)
    return ToolOp(
        tool.name,
        call,
        truncate_text(clean_text(tool.description or tool.title or ""), DESCRIPTION_BYTES),
        read_only=read_only,
        approval=not read_only and server.approval,
        timeout=server.timeout,
        validator=ArgumentValidator(clean_json(tool.input_schema)),
    )
