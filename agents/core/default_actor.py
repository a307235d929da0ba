"""The actor that is used when a caller names none."""

from collections.abc import Iterable

from agents.core.actor import BaseActor

DEFAULT_MOUNT = "assistant"


def list_promptable_mounts(actors: Iterable[type[BaseActor]]) -> list[str]:
    """Return the mounts of the promptable `actors`. The first is the default: `DEFAULT_MOUNT`, if it is among them."""
    return sorted((actor.mount for actor in actors if actor.promptable), key=lambda mount: mount != DEFAULT_MOUNT)
