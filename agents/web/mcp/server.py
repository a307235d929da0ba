"""Builds an MCP SDK server for each request and principal. It is stateless, so any process can respond."""

import logging
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from agents.core.payloads import parse_json
from agents.dispatch.dispatcher import to_public_error
from agents.turns.tools import Tool
from agents.web.mcp import toolset
from conversation.models import Principal
from conversation.text import KEY_LENGTH

INSTRUCTIONS = "A call that answers with an approvalId has not run. A person decides it, signed in to the site."

# At level INFO, these loggers write three lines per request.
for logger_name in ("mcp.server.streamable_http", "mcp.server.streamable_http_manager"):
    logging.getLogger(logger_name).setLevel(logging.WARNING)


@cache
def _get_package_version() -> str:
    return version("django-matrix-agents")


def _build_server(principal: Principal, tools: dict[str, Tool]) -> Server[Any]:
    """Return a server that lists `tools` and calls them as `principal`."""

    async def list_tools(_: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_to_mcp_tool(name, tool) for name, tool in tools.items()])

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in tools:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:KEY_LENGTH]!r}.")
        try:
            # Parse again, to apply the same sanitizing and limits as to all other JSON input.
            arguments = parse_json(msgspec.json.encode(params.arguments or {}))
            result = await toolset.call_tool(principal, tools[params.name], arguments)
        except Exception as error:
            public_error = to_public_error(error)
            return types.CallToolResult(
                content=[_to_text_content(f"{public_error.message} ({public_error.code})")], is_error=True
            )
        structured_content = result if isinstance(result, dict) else {"result": result}
        return types.CallToolResult(content=[_to_text_content(result)], structured_content=structured_content)

    return Server(
        "Matrix",
        version=_get_package_version(),
        instructions=INSTRUCTIONS,
        get_tool_input_schema=lambda name: tools[name].parameters if name in tools else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _to_mcp_tool(name: str, tool: Tool) -> types.Tool:
    return types.Tool(
        name=name,
        title=f"{tool.target} {tool.op}",
        description=tool.description,
        input_schema=tool.parameters,
        annotations=types.ToolAnnotations(read_only_hint=toolset.is_read_only(tool)),
    )


def _to_text_content(value: Any) -> types.TextContent:
    return types.TextContent(text=value if isinstance(value, str) else msgspec.json.encode(value).decode())


async def handle_request(request: HttpRequest, principal: Principal) -> HttpResponse:
    """Pass `request` through the SDK's ASGI application, and return its response, which is never streamed."""
    headers = [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in request.headers.items()]
    scope = {"type": "http", "method": request.method, "path": request.path, "query_string": b"", "headers": headers}
    events = iter([{"type": "http.request", "body": request.body}])
    response = HttpResponse()

    async def receive() -> dict[str, Any]:
        return next(events, {"type": "http.disconnect"})

    async def send(event: Any) -> None:
        response.status_code = event.get("status", response.status_code)
        for name, value in event.get("headers", ()):
            response[name.decode()] = value.decode()
        response.write(event.get("body", b""))

    server = _build_server(principal, await toolset.load_tools(principal))
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    return response
