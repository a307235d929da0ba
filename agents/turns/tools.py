"""Build the set of ops that a turn's model is offered as tools, and name them."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from agents.core.actor import BaseActor
from agents.core.declarations import Restrictions
from agents.core.ops import Op
from agents.core.registry import MEMORY, registry
from agents.policy import access
from agents.providers.base import SchemaAdapter, ToolSpec
from agents.providers.history import MAX_NAME_LENGTH, replace_illegal_characters
from agents.turns import lisp
from conversation.text import estimate_tokens

REPL_OP = "$repl"

logger = logging.getLogger(__name__)


def _build_string_parameter_schema(name: str) -> dict[str, object]:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


class Tool(NamedTuple):
    """An op as a model sees it, with the permissions that calling it requires."""

    target: str
    op: str
    description: str
    parameters: dict[str, object]
    permissions: tuple[str | None, ...] = ()


class ToolOffer(NamedTuple):
    """The tools of one request."""

    specs: list[ToolSpec]
    json: str
    tokens: int

    @classmethod
    def from_specs(cls, specs: list[ToolSpec]) -> ToolOffer:
        """Encode `specs` once, for the record of the request and the estimate of its size."""
        encoded = msgspec.json.encode(specs).decode()
        return cls(specs, encoded, estimate_tokens(encoded))


def estimate_spec_tokens(spec: ToolSpec) -> int:
    """Estimate what one tool's definition adds to a request."""
    return estimate_tokens(msgspec.json.encode(spec).decode())


class Toolbox:
    """Tools by the name that a model calls them, with a cached offer for each schema adapter."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.by_name: dict[str, Tool] = {}
        for tool in tools:
            self.by_name[self._build_tool_name(tool)] = tool
        self._offers: dict[SchemaAdapter, ToolOffer] = {}
        self.permissions = {permission for tool in self.by_name.values() for permission in tool.permissions}

    def get_offer(self, adapt_schema: SchemaAdapter) -> ToolOffer:
        """Return every tool, with its schema as `adapt_schema` gives it."""
        if adapt_schema not in self._offers:
            named_tools = self.by_name.items()
            specs = [ToolSpec(name, tool.description, adapt_schema(tool.parameters)) for name, tool in named_tools]
            self._offers[adapt_schema] = ToolOffer.from_specs(specs)
        return self._offers[adapt_schema]

    def _build_tool_name(self, tool: Tool) -> str:
        """Return a legal name, such as `shop_orders__find`. A digest is appended if it is too long or collides."""
        if tool.op == REPL_OP:
            return "repl"
        name = replace_illegal_characters(f"{tool.target}__{tool.op.removeprefix('$')}")
        if len(name) > MAX_NAME_LENGTH or name in self.by_name:
            digest = hashlib.sha256(f"{tool.target} {tool.op}".encode()).hexdigest()[:8]
            return f"{name[-(MAX_NAME_LENGTH - 9) :]}_{digest}"
        return name


EMPTY_TOOLBOX = Toolbox([])
EMPTY_OFFER = ToolOffer.from_specs([])


def get_toolbox(
    actor: type[BaseActor], restrictions: Restrictions, is_permitted: Callable[[str | None], bool]
) -> Toolbox:
    """Return the cached toolbox of the ops that `actor`'s model may call, given the user's permissions."""
    tool_restrictions = Restrictions(restrictions.regime, restrictions.tools, uses_memory=restrictions.uses_memory)
    full_toolbox = _build_toolbox(actor.mount, tool_restrictions, frozenset(), registry.version)
    denied_permissions = frozenset(
        permission for permission in full_toolbox.permissions if not is_permitted(permission)
    )
    return _build_toolbox(actor.mount, tool_restrictions, denied_permissions, registry.version)


def _get_parameters(actor: type[BaseActor], op: Op) -> dict[str, object]:
    """Return the schema that a model sees. It always uses its own actor's memory, so it is offered no `target`."""
    if actor.mount != MEMORY:
        return op.parameters
    properties = {name: schema for name, schema in op.parameters["properties"].items() if name != "target"}
    return op.parameters | {"properties": properties}


def _has_schema(actor: type[BaseActor], op: Op) -> bool:
    """Return whether the op's parameters have a JSON Schema. One that has none must not fail every turn."""
    try:
        return op.parameters is not None
    except Exception:
        logger.exception("%s %s is not offered to models: its parameters have no JSON Schema.", actor.mount, op.name)
        return False


@lru_cache(maxsize=1024)
def _build_toolbox(
    mount: str, restrictions: Restrictions, denied_permissions: frozenset[str | None], registry_version: int
) -> Toolbox:
    """Build the toolbox of the actor at `mount`. `registry_version` only invalidates the cache."""
    actor, tools = registry.get(mount), []
    for target in sorted(registry, key=lambda target: target is not actor):
        tools += [
            Tool(target.mount, op.name, op.description, _get_parameters(target, op), (target.permission, op.permission))
            for op in target.ops.values()
            if access.can_model_call(actor, restrictions, target, op) and _has_schema(target, op)
        ]
        if access.can_model_call(actor, restrictions, target, None):
            description = f"Give the agent {target.mount} a task or a question, and get its answer. {target.purpose}"
            tools.append(
                Tool(
                    target.mount, "$prompt", description, _build_string_parameter_schema("prompt"), (target.permission,)
                )
            )
    if actor.repl and restrictions.tools != "none":
        tools.append(Tool(actor.mount, REPL_OP, lisp.TOOL_DESCRIPTION, _build_string_parameter_schema("source")))
    return Toolbox(tool for tool in tools if denied_permissions.isdisjoint(tool.permissions))
