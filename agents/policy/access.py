"""Permission checks on actors and ops, and the rules for which ops a turn's model may call."""

from collections.abc import Callable, Iterable

from django.contrib.auth import get_user_model
from msgspec.structs import replace

from agents.core.actor import BaseActor
from agents.core.declarations import REGIMES, TOOL_POLICIES, Profile, Regime, Restrictions
from agents.core.ops import Op
from agents.core.registry import MEMORY, is_within, registry
from conversation.db.connections import run_in_db
from conversation.errors import Forbidden
from conversation.models import Principal
from memory.scopes import Scope


def build_permission_checker(principal: Principal) -> Callable[[str | None], bool]:
    """Return a function that tests whether `principal` has a permission. An empty permission always passes.

    It reloads the user once, because Django caches permissions on the object and `principal.user` may be stale.
    """
    user = None

    def is_permitted(permission: str | None) -> bool:
        nonlocal user
        if not permission:
            return True
        user = user or get_user_model()._default_manager.filter(pk=principal.user_id).first()
        return bool(user and user.has_perm(permission))

    return is_permitted


def has_permission(principal: Principal, permission: str | None) -> bool:
    """Return whether `principal` currently has `permission`."""
    return build_permission_checker(principal)(permission)


def _check_permissions(principal: Principal, permissions: Iterable[str | None]) -> None:
    is_permitted = build_permission_checker(principal)
    if not all(map(is_permitted, permissions)):
        raise Forbidden("You do not have the permission that this needs.")


def get_permitted_actor(principal: Principal, mount: str) -> type[BaseActor]:
    """Return the actor at `mount`. Raises NotFound, or Forbidden if `principal` lacks its permission."""
    actor = registry.get(mount)
    _check_permissions(principal, [actor.permission])
    return actor


async def require_permissions(principal: Principal, *permissions: str | None) -> None:
    """Raise Forbidden unless `principal` has all of `permissions`. Empty ones need no query."""
    if any(permissions):
        await run_in_db(_check_permissions, principal, permissions)


def get_effective_regime(actor: type[BaseActor]) -> Regime:
    """Return the strictest regime among `actor` and its ancestors."""
    parent = registry.find_parent(actor)
    return max(actor.regime, get_effective_regime(parent), key=REGIMES.index) if parent else actor.regime


def build_restrictions(actor: type[BaseActor], profile: Profile, inherited: Restrictions) -> Restrictions:
    """Return `inherited`, narrowed by the regime, tool policy and memory scopes of `actor` and `profile`."""
    regime = max(get_effective_regime(actor), inherited.regime, key=REGIMES.index)
    scopes: list[Scope] = [*inherited.memory_scopes, *([actor.memory_scope] if actor.memory_scope else [])]
    if not (actor.memory_scope and profile.key == "default"):
        scopes.append(profile.memory_scope)
    return replace(
        inherited,
        regime=regime,
        tools=max(profile.tools, inherited.tools, "approve" if regime == "strict" else "all", key=TOOL_POLICIES.index),
        memory_scopes=tuple(dict.fromkeys(scopes)),
    )


def can_model_call(caller: type[BaseActor], restrictions: Restrictions, target: type[BaseActor], op: Op | None) -> bool:
    """Return whether `op` is one of the tools of `caller`. None stands for the `$prompt` of `target`.

    Permissions are checked separately.
    """
    if restrictions.tools == "none":
        return False
    if op is None:
        if not target.promptable or target is caller:
            return False
    elif not op.tool or (restrictions.tools == "read-only" and not op.read_only):
        return False
    if target.mount == MEMORY:
        return caller.promptable and restrictions.uses_memory
    if target is caller or restrictions.regime == "explore":
        return True
    is_declared = target.mount in caller.uses or is_within(target.mount, caller.mount)
    return restrictions.regime == "focused" and is_declared
