"""A real MCP server to mount: over stdio, or over HTTP when it is given a port."""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("notebook", log_level="ERROR")
notes = []
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READ_ONLY)
def read() -> list[str]:
    """List the notes."""
    return notes


@server.tool(name="notes.write")
def write(text: str, function: str = "") -> int:
    """Add a note."""
    notes.append(text)
    return len(notes)


@server.tool(annotations=READ_ONLY)
def about(ctx: Context) -> dict[str, object]:
    headers = getattr(ctx.request_context.request, "headers", {})
    return {"pid": os.getpid(), "environment": dict(os.environ), "key": headers.get("x-key")}


@server.tool(structured_output=False)
def draw() -> list[object]:
    return ["a\x00b", Image(data=b"png", format="png")]


@server.tool()
def fail() -> str:
    raise ToolError("The notebook is full.")


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
async def wait() -> str:
    await asyncio.Event().wait()


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
