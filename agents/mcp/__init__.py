"""MCP servers as actors. The MCP SDK is imported only once such an actor is used."""

from agents.mcp.actor import McpActor
from agents.mcp.conf import McpServer

__all__ = ["McpActor", "McpServer"]
