"""The tools that an MCP client may call.

The client acts for a model, so it has a model's permissions and cannot decide approvals.
"""

from typing import Any

from agents.core.actor import BaseActor, Context
from agents.core.declarations import Restrictions
from agents.core.default_actor import list_promptable_mounts
from agents.core.ops import Op
from agents.core.registry import MEMORY, registry
from agents.dispatch.dispatcher import invoke_op
from agents.policy import access
from agents.turns.tools import Tool, Toolbox
from conversation.db.connections import run_in_db
from conversation.errors import MatrixError
from conversation.models import Origin, Principal

PROMPT_PARAMETERS: dict[str, object] = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string"},
        "sessionId": {"type": "string", "description": "From an earlier answer, to continue that conversation."},
    },
    "required": ["prompt"],
}
TARGET_DESCRIPTION = "The agent whose memory this is."


async def load_tools(principal: Principal) -> dict[str, Tool]:
    """Return the tools that `principal` may call, by tool name."""
    await registry.load_ops()
    return await run_in_db(_build_tools, principal)


def _build_tools(principal: Principal) -> dict[str, Tool]:
    """Return a `$prompt` tool for each permitted promptable actor, and a tool for each permitted op."""
    has_permission = access.build_permission_checker(principal)
    permitted_actors = [actor for actor in registry if has_permission(actor.permission)]
    promptable_actors = [actor for actor in permitted_actors if actor.promptable]
    tools = [
        Tool(actor.mount, "$prompt", f"Ask the agent {actor.mount}. {actor.purpose}", PROMPT_PARAMETERS)
        for actor in promptable_actors
    ]
    for actor in permitted_actors:
        if actor.mount != MEMORY or promptable_actors:
            ops = (op for op in actor.ops.values() if op.tool and has_permission(op.permission))
            tools += [
                Tool(actor.mount, op.name, op.description, _build_parameter_schema(actor, op, promptable_actors))
                for op in ops
            ]
    return Toolbox(tools).by_name


def _build_parameter_schema(actor: type[BaseActor], op: Op, promptable_actors: list[type[BaseActor]]) -> dict[str, Any]:
    """Return the JSON Schema of the parameters of `op`.

    Memory ops gain a `target` parameter. Memories belong to an actor and an MCP client is not one, so it selects one of
    `promptable_actors`.
    """
    if actor.mount != MEMORY:
        return op.parameters
    mounts = list_promptable_mounts(promptable_actors)
    target_schema = {"type": "string", "enum": mounts, "default": mounts[0], "description": TARGET_DESCRIPTION}
    return {**op.parameters, "properties": {**op.parameters["properties"], "target": target_schema}}


def is_read_only(tool: Tool) -> bool:
    """Return whether `tool` calls an op that is declared `read_only`."""
    op = registry.get(tool.target).ops.get(tool.op)
    return bool(op and op.read_only)


async def call_tool(principal: Principal, tool: Tool, arguments: dict[str, Any]) -> Any:
    """Call `tool` as `principal` and return its result. A `$prompt` blocks until its turn ends."""
    if tool.op == "$prompt":
        arguments = {"prompt": arguments.get("prompt"), "sessionId": arguments.get("sessionId"), "blocking": True}
    elif tool.target == MEMORY:
        schema: Any = tool.parameters
        arguments = {"target": schema["properties"]["target"]["default"], **arguments}
    is_strict = access.get_effective_regime(registry.get(tool.target)) == "strict"
    ctx = Context(principal, origin=Origin.AGENT, restrictions=Restrictions(tools="approve" if is_strict else "all"))
    result = (await invoke_op(ctx, tool.target, tool.op, arguments))["result"]
    if tool.op == "$prompt" and "error" in result:
        raise MatrixError(result["error"]["message"], code=result["error"]["code"])
    return result
