"""Descriptions of actors: the snapshot that a model gets when a session starts, and the listing for clients."""

import logging
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypedDict

from agents.core.actor import BaseActor, Context
from agents.core.payloads import to_json
from agents.core.registry import registry
from agents.core.threads import run_sync
from agents.dispatch.instances import acquire_instance
from agents.policy.access import build_permission_checker
from agents.policy.profiles import list_profile_keys
from conversation.models import Principal

logger = logging.getLogger(__name__)


@lru_cache(maxsize=1024)
def _build_actor_tree(mount: str, registry_version: int) -> dict[str, Any]:
    """Describe the subtree at `mount`. All users share the result, so it omits whatever needs a permission."""
    actor = registry.get(mount)
    return {
        "mount": actor.mount,
        "purpose": str(actor.purpose),
        "accepts": sorted(name for name, op in actor.ops.items() if op.tool and not op.permission),
        "emits": list(actor.emits),
        "skills": sorted(skill.name for skill in actor.skills),
        "children": [
            _build_actor_tree(child.mount, registry_version)
            for child in registry.list_children(actor)
            if not child.permission
        ],
    }


async def build_snapshot(actor: type[BaseActor], ctx: Context) -> dict[str, Any]:
    """Return the tree of `actor` with its state for the principal of `ctx`."""
    state: dict[str, Any] = {}
    if actor.state_scope == "principal":  # a new session's own state is empty
        async with acquire_instance(actor, ctx, writes=False) as instance:
            state = await _serialize_state(instance)
    return {**_build_actor_tree(actor.mount, registry.version), "state": state}


async def _serialize_state(instance: BaseActor) -> Any:
    try:
        if type(instance).snapshot_state is BaseActor.snapshot_state:
            return to_json(instance.state)
        return await run_sync(lambda: to_json(instance.snapshot_state() or {}))
    except Exception:  # raising would fail every later prompt of this user
        logger.exception("The state of %s is left out of its snapshot.", instance.mount)
        return {}


class OpSchema(TypedDict):
    """An op, with the JSON Schema of its arguments."""

    name: str
    description: str
    readOnly: bool
    approval: bool
    parameters: dict[str, Any]


class ActorSchema(TypedDict):
    """An actor, with the ops that the caller may use."""

    mount: str
    purpose: str
    promptable: bool
    profiles: list[str]
    examples: list[str]
    ops: list[OpSchema]


def describe_actor(actor: type[BaseActor], is_permitted: Callable[[str | None], bool]) -> ActorSchema:
    """Describe `actor`, with the ops whose permission passes `is_permitted`."""
    return {
        "mount": actor.mount,
        "purpose": str(actor.purpose),
        "promptable": actor.promptable,
        "profiles": list_profile_keys(actor),
        "examples": list(map(str, actor.examples)),
        "ops": [
            {
                "name": op.name,
                "description": op.description,
                "readOnly": op.read_only,
                "approval": bool(op.approval),
                "parameters": op.parameters,
            }
            for op in actor.ops.values()
            if is_permitted(op.permission)
        ],
    }


def describe_permitted_actors(principal: Principal) -> list[ActorSchema]:
    """Describe every actor whose permission `principal` has."""
    is_permitted = build_permission_checker(principal)
    return [describe_actor(actor, is_permitted) for actor in registry if is_permitted(actor.permission)]
