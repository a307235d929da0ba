"""Checks of actor declarations, so that a mistake is reported before a turn fails on it."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_args

from django.core.checks import CheckMessage, Error, Warning, register

from agents.core.actor import BaseActor
from agents.core.declarations import REGIMES, TOOL_POLICIES, Format, Profile
from agents.core.ops import Op, get_signature
from agents.core.registry import registry
from agents.mcp import McpActor
from agents.policy.profiles import BUILT_IN_PROFILES
from memory.scopes import SCOPES

LIST_ATTRIBUTES = ("profiles", "uses", "emits", "examples", "provides")

Problems = Iterator[tuple[str, str, str]]  # an id, what is wrong, and the fix


@register("matrix")
def check_declarations(**_: Any) -> list[CheckMessage]:
    """Check the declarations of every project actor."""
    return [
        (Error if code.startswith("E") else Warning)(problem, hint, obj=actor.get_class_name(), id=f"matrix.{code}")
        for actor in registry
        if not actor.is_built_in
        for code, problem, hint in _find_problems(actor)
    ]


def _find_problems(actor: type[BaseActor]) -> Problems:
    if strings := [name for name in LIST_ATTRIBUTES if isinstance(getattr(actor, name), str)]:
        yield "E020", f"{strings[0]} is one string.", "Make it a list."
        return
    for check in (_check_choices, _check_references, _check_triggers):
        yield from check(actor)
    for op in actor.ops.values():
        if type(op) is Op:  # others have no annotations of ours
            yield from _check_signature(op)


def _check_choices(actor: type[BaseActor]) -> Problems:
    choices: list[tuple[str, object, tuple[str, ...]]] = [
        ("regime", actor.regime, REGIMES),
        ("memory_scope", actor.memory_scope or "actor", SCOPES),
        ("state_scope", actor.state_scope, ("principal", "session")),
    ]
    for profile in actor.profiles:
        if isinstance(profile, Profile):
            for field, allowed in (("memory_scope", SCOPES), ("tools", TOOL_POLICIES), ("format", get_args(Format))):
                choices.append((f"The profile {profile.key}'s {field}", getattr(profile, field), allowed))
    for label, value, allowed in choices:
        if value not in allowed:
            yield "E020", f"{label} cannot be {value!r}.", f"Choose from {', '.join(allowed)}."


def _check_references(actor: type[BaseActor]) -> Problems:
    for key in actor.profiles:
        if isinstance(key, str) and key not in BUILT_IN_PROFILES:
            built_in = ", ".join(BUILT_IN_PROFILES)
            hint = f"Choose from {built_in}, list Profile({key!r}, ...) instead, or create it in the admin."
            yield "W020", f"The profile {key!r} is not built in.", hint
    for mount in actor.uses:
        if not registry.find(mount):
            hint = "Correct the mount, or put that actor in an app's actors.py."
            yield "E021", f"uses names {mount!r}, where no actor is mounted.", hint
    if issubclass(actor, McpActor):  # its ops are not known until its server has answered
        if not hasattr(actor, "server"):
            yield "E021", "It names no MCP server.", "Give it server = McpServer(...)."
        return
    for skill in actor.skills:
        for name in skill.ops:
            if name not in actor.ops:
                hint = f"Its ops are: {', '.join(actor.ops) or 'none'}."
                yield "E022", f"The skill {skill.name!r} names {name!r}, which is no op of this actor.", hint


def _check_triggers(actor: type[BaseActor]) -> Problems:
    if actor.prompt_triggers and not actor.promptable:
        yield "E023", "Its triggers never fire, because it is not promptable.", "Set promptable = True."
    profiles = [profile if isinstance(profile, str) else profile.key for profile in actor.profiles]
    for trigger in actor.prompt_triggers:
        if trigger.cron and not _is_cron(trigger.cron):
            hint = "Write minute, hour, day, month and weekday, as in '0 9 * * mon'."
            yield "E024", f"{trigger.cron!r} is no cron schedule.", hint
        emitters = (other for other in registry if trigger.source in ("", other.mount))
        if trigger.event and not any(trigger.event in other.emits for other in emitters):
            hint = "List it in the emitting actor's `emits`, and check the trigger's source."
            yield "W021", f"A trigger waits for {trigger.event!r}, which nothing emits.", hint
        if trigger.profile and trigger.profile not in profiles:
            yield "W020", f"A trigger names the profile {trigger.profile!r}.", "List it in the actor's profiles."


def _is_cron(schedule: str) -> bool:
    from croniter import croniter

    return bool(croniter.is_valid(schedule))


def _accepts_arguments(function: Callable[..., Any], names: list[str]) -> bool:
    try:
        get_signature(function).bind("ctx", **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _check_signature(op: Op) -> Problems:
    parameters = list(get_signature(op.function).parameters.values())
    if len(parameters) < 2 or parameters[1].name.strip("_") not in ("ctx", "context", ""):
        yield "E025", f"The op {op.name} lacks ctx.", f"Write def {op.function.__name__}(self, ctx, ...)."
    elif any(
        parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) for parameter in parameters[2:]
    ):
        yield "E026", f"The op {op.name} has no schema: its arguments need names.", "Drop *args, **kwargs and /."
    elif inspect.iscoroutinefunction(inspect.unwrap(op.function)) and not inspect.iscoroutinefunction(op.function):
        yield "E027", f"The async op {op.name} has a sync decorator.", "Make the op sync, or the decorator async."
    elif callable(op.approval) and not _accepts_arguments(
        op.approval, names := [parameter.name for parameter in parameters[2:]]
    ):
        hint = f"Give it the parameters ({', '.join(['ctx', *names])}), without self."
        yield "E027", f"The approval function of {op.name} does not take the op's arguments.", hint
    else:
        try:
            op.parameters  # noqa: B018
        except Exception as error:
            hint = "Annotate its arguments with JSON types, dataclasses or pydantic models that exist at run time."
            yield "E026", f"The op {op.name} has no schema: {str(error).partition('. ')[0].partition(chr(10))[0]}", hint
