"""The registry of actor classes by mount."""

import asyncio
import re
from collections.abc import Iterator

from django.core.exceptions import ImproperlyConfigured

from agents.core.actor import BaseActor
from conversation.errors import NotFound
from conversation.text import KEY_LENGTH

ROUTER = "system.agents"
MEMORY = "system.agents.memory"
INBOX_ROOT = "inbox"

_MOUNT_PATTERN = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")


def is_within(mount: str, root: str) -> bool:
    """Return whether `mount` is `root` or below it. Whole segments are compared: `shop.ab` is not in `shop.a`."""
    return f"{mount}.".startswith(f"{root}.")


class Registry:
    """Maps each mount to its actor class. Iteration is in mount order."""

    def __init__(self) -> None:
        self._actors: dict[str, type[BaseActor]] = {}
        self.version = 0  # changes with the actors or their ops, as a cache key for derived data

    def add(self, actor: type[BaseActor]) -> None:
        """Register `actor`. Raises ImproperlyConfigured if its mount is invalid or already in use."""
        if (
            not _MOUNT_PATTERN.fullmatch(actor.mount)
            or len(actor.mount) > KEY_LENGTH
            or is_within(actor.mount, INBOX_ROOT)
        ):
            raise ImproperlyConfigured(
                f"{actor.__name__}.mount must be dotted words such as 'shop.orders', outside '{INBOX_ROOT}'."
            )
        existing = self._actors.get(actor.mount)
        # A project may replace the built-in assistant, and a subclass may replace its base class.
        if existing and not issubclass(actor, existing) and not existing.is_replaceable:
            raise ImproperlyConfigured(
                f"{actor.get_class_name()} and {existing.get_class_name()} both mount at {actor.mount}."
            )
        self._actors[actor.mount] = actor
        self.version += 1

    async def load_ops(self) -> None:
        """Load all actors' ops concurrently. A failure is ignored here, and raised by a call to that actor."""
        await asyncio.gather(*(actor.load_ops() for actor in self), return_exceptions=True)

    def remove(self, mount: str) -> None:
        """Unregister the actor at `mount`."""
        del self._actors[mount]
        self.version += 1

    def find(self, mount: str) -> type[BaseActor] | None:
        """Return the actor at `mount`, or None."""
        return self._actors.get(mount)

    def get(self, mount: str) -> type[BaseActor]:
        """Return the actor at `mount`. Raises NotFound if there is none."""
        if actor := self._actors.get(mount):
            return actor
        raise NotFound(f"No actor is mounted at {mount[:KEY_LENGTH]!r}.", code="unknown_target")

    def __iter__(self) -> Iterator[type[BaseActor]]:
        return iter([self._actors[mount] for mount in sorted(self._actors)])

    def find_service(self, name: str) -> type[BaseActor] | None:
        """Return the first registered actor that lists `name` in `provides`, or None."""
        return next((actor for actor in self._actors.values() if name in actor.provides), None)

    def find_parent(self, actor: type[BaseActor]) -> type[BaseActor] | None:
        """Return the nearest actor mounted above `actor`, or None."""
        mount = actor.mount
        while mount := mount.rpartition(".")[0]:
            if mount in self._actors:
                return self._actors[mount]
        return None

    def list_children(self, actor: type[BaseActor]) -> list[type[BaseActor]]:
        """Return the actors whose nearest parent is `actor`."""
        return [other for other in self if is_within(other.mount, actor.mount) and self.find_parent(other) is actor]


registry = Registry()
