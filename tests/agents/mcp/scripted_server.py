"""A stdio MCP server that answers from a JSON file, so it can send what an SDK would refuse to.

The file has `pages`, the `tools/list` results by cursor ("first" for none), and `results`, the `tools/call` results by
tool name. A tool with no result answers "ran".
"""

import json
import sys
from pathlib import Path

INITIALIZE_RESULT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "scripted", "version": "1"},
}


def build_response(script, method, params):
    if method == "initialize":
        return {"result": INITIALIZE_RESULT}
    if method == "tools/call":
        return {"result": script["results"].get(params["name"], {"content": [{"type": "text", "text": "ran"}]})}
    if method != "tools/list":
        return {"error": {"code": -32601, "message": "Method not found"}}
    page = script["pages"].get(params.get("cursor", "first"))
    return {"result": page} if page else {"error": {"code": -32602, "message": "Invalid cursor"}}


if __name__ == "__main__":
    script = json.loads(Path(sys.argv[1]).read_text())
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            response = build_response(script, request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
