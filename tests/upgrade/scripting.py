"""A stateless model script, so that turns started by background jobs cannot consume another turn's replies."""

import json
import re

from agents.testing.model import Call, Think


def generate_reply(model_input):
    """Call the tool that the last user message names, and otherwise reply with text."""
    entry = model_input.entries[-1]
    if entry.role == "user" and (match := re.search(r"Call (\w+) with (\{.*?\})", entry.content)):
        return [Think("This needs a tool."), Call(match[1], json.loads(match[2]))]
    return "OK."


def prompt_tool_call(client, target, tool_name, arguments, **fields):
    """Run a turn in which the model calls `tool_name`. Return the response and its `tool-result` frame's data."""
    response = client.prompt(f"Call {tool_name} with {json.dumps(arguments)}", target, **fields)
    frames = client.items(f"/requests/{response['requestId']}/frames")
    return response, [frame["data"] for frame in frames if frame["phase"] == "tool-result"][-1]
