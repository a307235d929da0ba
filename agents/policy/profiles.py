"""The profiles that an actor offers: the five built-in ones, those it declares, and those stored in the admin."""

from typing import Any

from agents.core.actor import BaseActor
from agents.core.declarations import Budget, Profile
from agents.models import StoredProfile
from agents.policy.config_cache import get_admin_config
from conversation.errors import Invalid

BUILT_IN_PROFILES = {
    profile.key: profile
    for profile in (
        Profile("default"),
        Profile("explain", tools="read-only"),
        Profile("monitor", tools="read-only", recent_events=True),
        Profile("propose", memory_scope="profile", tools="approve"),
        Profile("edit", memory_scope="profile"),
    )
}
_COPIED_FIELDS = ("key", "system_prompt", "model", "memory_scope", "format", "tools", "recent_events", "late_context")


def _build_profile(row: StoredProfile) -> Profile:
    fields: dict[str, Any] = {name: getattr(row, name) for name in _COPIED_FIELDS}
    return Profile(**fields, budget=Budget(row.steps_per_turn, row.tokens_per_turn))


def _get_declared_profiles(actor: type[BaseActor]) -> dict[str, Profile | None]:
    return dict(
        (entry, BUILT_IN_PROFILES.get(entry)) if isinstance(entry, str) else (entry.key, entry)
        for entry in actor.profiles
    )


def list_profile_keys(actor: type[BaseActor]) -> list[str]:
    """Return the keys of the profiles that `actor` offers. The first is its default."""
    stored_keys = [key for key, row in get_admin_config().profiles.items() if actor.mount in row.actors]
    return list(dict.fromkeys([*_get_declared_profiles(actor), *stored_keys])) or ["default"]


def get_profile(actor: type[BaseActor], key: str | None = None) -> Profile:
    """Return the profile `key` of `actor`, or its default. Raises Invalid if `actor` does not offer `key`."""
    profile_keys = list_profile_keys(actor)
    key = key or profile_keys[0]
    if key in profile_keys:
        if row := get_admin_config().profiles.get(key):
            return _build_profile(row)
        if profile := _get_declared_profiles(actor).get(key) or BUILT_IN_PROFILES.get(key):
            return profile
    raise Invalid(
        f"{actor.mount} has no profile {key!r}. It offers: {', '.join(profile_keys)}.", code="unknown_profile"
    )
