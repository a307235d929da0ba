"""Resolve a caller to a memory location and scopes, and check their permissions."""

from dataclasses import replace

from agents.core.actor import BaseActor, Context
from agents.core.declarations import Restrictions
from agents.core.registry import registry
from agents.policy.access import build_permission_checker, build_restrictions, get_permitted_actor, has_permission
from agents.policy.profiles import get_profile
from conversation.errors import Conflict, Forbidden, Invalid, MatrixError
from conversation.models import Principal, Session
from conversation.sessions import get_session
from memory import access
from memory.scopes import MemoryLocation, Reader, Scope

GLOBAL_PERMISSION = "matrix_memory.use_global_scope"
SHARE_PERMISSION = "matrix_memory.share_memory"

# Class, subtree and profile overlap, and none of them contains another.
_SCOPE_WIDTHS = {
    "none": 0,
    "session": 1,
    "instance": 2,
    "actor": 3,
    "class": 4,
    "subtree": 4,
    "profile": 4,
    "global": 5,
}


def build_location(
    principal: Principal, actor: type[BaseActor], session: Session | None = None, profile_key: str | None = None
) -> MemoryLocation:
    """Return the location of `principal`'s memories at `actor`. `profile_key` defaults to the session's."""
    key = session.profile_key if session and not profile_key else get_profile(actor, profile_key).key
    return MemoryLocation.from_principal(
        principal,
        actor.mount,
        session=session,
        instance=actor.instance_id,
        actor_class=actor.get_class_name(),
        profile_key=key,
    )


def get_shared_location(principal: Principal, location: MemoryLocation) -> MemoryLocation:
    """Return `location` for the whole tenant. Raise Forbidden if `principal` lacks `SHARE_PERMISSION`."""
    if not has_permission(principal, SHARE_PERMISSION):
        error = Forbidden(f"Shared memories need the permission {SHARE_PERMISSION}.")
        access.log_and_raise(Reader(location), "share", error)
    return replace(location, principal_id=None, session_id=None, session_key="")


def reader_for(
    principal: Principal,
    target: str | None,
    *,
    scope: Scope | None = None,
    session_id: str | None = None,
    profile_key: str | None = None,
    trace_id: str = "",
    action: str = "search",
) -> Reader:
    """Return an authorized reader for `principal` at the actor `target`. `scope` defaults to that of its turns."""
    actor = resolve_target(principal, target, action, trace_id)
    session = get_session(principal, session_id) if session_id else None
    if scope == "session" and not session:
        raise Invalid("sessionId: the session scope needs one.")
    if session:
        check_uses_memory(session)
    if session and action == "save":
        check_session_matches(session.target_key, session.profile_key, actor.mount, profile_key)
    location = build_location(principal, actor, session, profile_key)
    return authorize_reader(principal, Reader(location, resolve_scopes(actor, location, scope), trace_id), action)


def check_uses_memory(session: Session) -> None:
    """Raise Conflict if memory is disabled for `session`."""
    if not session.uses_memory:
        raise Conflict("That session neither reads nor writes memory.")


def check_session_matches(
    mount: str, profile_key: str, requested_mount: str, requested_profile_key: str | None
) -> None:
    """Raise Conflict if a session's `mount` or `profile_key` differs from the requested one."""
    if mount != requested_mount or requested_profile_key not in (None, profile_key):
        raise Conflict(f"That session belongs to {mount} under the profile {profile_key}.")


def resolve_target(principal: Principal, target: str | None, action: str, trace_id: str = "") -> type[BaseActor]:
    """Return the actor at `target`. If `principal` may not use it, log `action` as denied and raise Forbidden."""
    if not target:
        raise Invalid("target: name the actor whose memory this is.")
    try:
        return get_permitted_actor(principal, target)
    except Forbidden as error:
        access.log_and_raise(Reader(MemoryLocation.from_principal(principal, target), trace_id=trace_id), action, error)


def build_actor_reader(ctx: Context, actor: type[BaseActor], action: str, scope: Scope | None = None) -> Reader:
    """Return the reader for an op of `actor`. `scope` can narrow the turn's scopes but never widen them."""
    location, turn_scopes = build_location(ctx.principal, actor, ctx.session), ctx.restrictions.memory_scopes
    scopes = (
        (*turn_scopes, *filter(None, [scope, actor.memory_scope]))
        if turn_scopes
        else resolve_scopes(actor, location, scope)
    )
    reader = Reader(location, tuple(dict.fromkeys(scopes)), ctx.trace_id)
    error: MatrixError | None = None
    if not is_memory_enabled(ctx):
        error = Forbidden("This session neither reads nor writes memory.")
    elif scope and any(_SCOPE_WIDTHS[scope] > _SCOPE_WIDTHS[turn_scope] for turn_scope in turn_scopes):
        error = Forbidden(f"This turn's memory scope is {' and '.join(turn_scopes)}. It cannot widen to {scope}.")
    if error:
        access.log_and_raise(reader, action, error)
    return authorize_reader(ctx.principal, reader, action)


def is_memory_enabled(ctx: Context) -> bool:
    """Return whether both the restrictions and the session of `ctx` allow memory."""
    return ctx.restrictions.uses_memory and (ctx.session is None or ctx.session.uses_memory)


def authorize_reader(principal: Principal, reader: Reader, action: str) -> Reader:
    """Check the permission for the global scope, and return `reader` without the actors that are not permitted."""
    if "global" in reader.scopes and not has_permission(principal, GLOBAL_PERMISSION):
        access.log_and_raise(reader, action, Forbidden(f"The global scope needs the permission {GLOBAL_PERMISSION}."))
    if "actor" in reader.scopes:
        return reader
    return replace(reader, hidden_mounts=get_hidden_mounts(principal))


def get_hidden_mounts(principal: Principal) -> tuple[str, ...]:
    """Return the mounts of the actors whose permission `principal` lacks."""
    is_permitted = build_permission_checker(principal)
    return tuple(actor.mount for actor in registry if not is_permitted(actor.permission))


def resolve_scopes(
    actor: type[BaseActor], location: MemoryLocation, requested_scope: Scope | None
) -> tuple[Scope, ...]:
    """Return `requested_scope` together with the actor's own, or by default the scopes of its turns."""
    if requested_scope:
        return tuple(dict.fromkeys([requested_scope, actor.memory_scope or requested_scope]))
    return build_restrictions(actor, get_profile(actor, location.profile_key), Restrictions()).memory_scopes
