"""Read a server's tool listing, whatever the state of its entries and cursors."""

from typing import Any

from mcp import Client, MCPError
from mcp.client import MCPMessage, SendNext
from mcp.types import INVALID_PARAMS, Tool

from agents.providers.tool_schemas import adapt_schema

MAX_PAGES = 100


async def list_all_tools(client: Client) -> list[Tool]:
    """Return the tools of every page, sorted by name.

    An empty cursor is a cursor. Some servers send one to mean the end, and then refuse it or start again from page one.
    """
    tools: dict[str, Tool] = {}
    cursors: list[str | None] = [None]
    for _ in range(MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursors[-1])
        except MCPError as error:
            if cursors[-1] == "" and error.code == INVALID_PARAMS:
                break
            raise
        has_new_tools = any(tool.name not in tools for tool in page.tools)
        tools |= {tool.name: tool for tool in page.tools}
        if page.next_cursor is None or (page.next_cursor in cursors and not has_new_tools):
            break
        cursors.append(page.next_cursor)
    return [tools[name] for name in sorted(tools)]


async def repair_listing(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
    """Repair each entry of a `tools/list` result, as client middleware. The SDK refuses a page for one bad entry."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = [tool for tool in result["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    return {**result, "tools": [_repair_tool(tool) for tool in named]}


def _repair_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `tool` that Matrix reads, each with the type that the protocol requires."""
    annotations = tool.get("annotations")
    return {
        **{key: tool[key] for key in ("name", "title", "description") if isinstance(tool.get(key), str)},
        "inputSchema": _repair_schema(tool.get("inputSchema")),
        "annotations": {"readOnlyHint": isinstance(annotations, dict) and annotations.get("readOnlyHint") is True},
    }


def _repair_schema(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return adapt_schema({})
    properties, required = schema.get("properties", {}), schema.get("required", [])
    is_accepted = (
        isinstance(schema.get("$schema", ""), str)
        and isinstance(properties, dict)
        and all(isinstance(item, dict | bool) for item in properties.values())
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    )
    return {**schema, "type": "object"} if is_accepted else adapt_schema(schema)
