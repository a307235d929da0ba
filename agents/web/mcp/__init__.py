"""The `/mcp` endpoint, which offers actors to MCP clients."""
