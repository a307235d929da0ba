"""The principal that receives an import, and the actors that the import may write to."""

from agents.core.default_actor import DEFAULT_MOUNT, list_promptable_mounts
from agents.core.registry import registry
from agents.policy.access import build_permission_checker
from agents.remembering.readers import build_location
from agents.services.transfer.records import Fact, UnusableItem
from conversation.errors import Forbidden, Invalid
from conversation.models import Principal, Session
from memory.scopes import MemoryLocation
from memory.store import Draft


class ImportDestination:
    """Resolves where imported data is stored. `target` is the mount for items that name no actor."""

    def __init__(self, principal: Principal, target: str = "", *, by_operator: bool = False) -> None:
        self.principal = principal
        self.target = target
        self.by_operator = by_operator  # if False, the principal's permissions limit what the file may write
        self._has_permission = build_permission_checker(principal)
        self._locations: dict[str, MemoryLocation] = {}
        if target:
            self.get_location()

    def is_permitted(self, mount: str) -> bool:
        """Return whether the import may write data for `mount`.

        An unknown mount is permitted: an export may name an actor that is not mounted here, and its data is kept until
        it is.
        """
        actor = registry.find(mount)
        return self.by_operator or actor is None or self._has_permission(actor.permission)

    def get_location(self, mount: str = "") -> MemoryLocation:
        """Return the memory location for `mount`, or for the default target. Raise `Forbidden` if not permitted."""
        if mount not in self._locations:
            actor = registry.get(mount or self.target or _get_default_target())
            if not self.is_permitted(actor.mount):
                raise Forbidden(f"You do not have the permission that {actor.mount} needs.")
            self._locations[mount] = build_location(self.principal, actor)
        return self._locations[mount]

    def get_session_location(self, session: Session) -> MemoryLocation:
        """Return the memory location of `session`."""
        return build_location(self.principal, registry.get(session.target_key), session)

    def is_reachable(self, mount: str) -> bool:
        """Return whether an actor is mounted at `mount` and the import may write to it."""
        return registry.find(mount) is not None and self.is_permitted(mount)

    def build_draft(self, fact: Fact) -> Draft:
        """Convert `fact` to a memory draft. Raise `UnusableItem` if its target is not reachable."""
        if fact.target and not self.is_reachable(fact.target):
            raise UnusableItem("for an actor that is unknown or not permitted", fact.target[:200])
        return Draft(
            self.get_location(fact.target),
            fact.content,
            level=fact.level,
            created_at=fact.created_at,
            external_id=fact.external_id,
            source_url=fact.source_url,
        )


def _get_default_target() -> str:
    """Return the default mount. An import writes data, so it never picks arbitrarily among several actors."""
    mounts = list_promptable_mounts(registry)
    if DEFAULT_MOUNT not in mounts and len(mounts) != 1:
        raise Invalid("name a target: the actor that gets these chats and memories.")
    return mounts[0]
