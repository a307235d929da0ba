"""Translates scopes to SQL. Every read of memories or passages is filtered by `Reader.build_condition`."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from conversation.errors import Invalid
from conversation.models import Principal, Session
from memory.models import Memory, State

Scope = Literal["none", "session", "instance", "actor", "class", "subtree", "profile", "global"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


@dataclass(frozen=True, slots=True)
class MemoryLocation:
    """The owner, actor, profile and session that a memory is saved at or read from. Shared ones have no principal."""

    principal_id: int | None
    tenant: str
    mount: str
    instance: str
    actor_class: str = ""
    profile_key: str = "default"
    session_id: int | None = None
    session_key: str = ""

    @classmethod
    def from_principal(
        cls,
        principal: Principal,
        mount: str,
        *,
        session: Session | None = None,
        instance: str = "",
        actor_class: str = "",
        profile_key: str = "",
    ) -> Self:
        """Build the location of `principal` at `mount`. `profile_key` defaults to that of `session`."""
        return cls(
            principal.pk,
            principal.tenant,
            mount,
            instance or mount,
            actor_class,
            profile_key or (session.profile_key if session else "default"),
            session.pk if session else None,
            session.key if session else "",
        )

    @classmethod
    def from_memory(cls, memory: Memory) -> Self:
        """Return the location at which `memory` is stored."""
        return cls(**{name: getattr(memory, name) for name in cls.__dataclass_fields__})

    def to_columns(self) -> dict[str, Any]:
        """Return the fields as `Memory` column values."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


# Each clause is SQL, and the `MemoryLocation` fields that supply its parameters.
_OWNER_CLAUSE = "tenant = %s AND (principal_id = %s OR principal_id IS NULL)", ("tenant", "principal_id")
_LEVEL_CLAUSE = (
    "level = 'actor' OR (level = 'session' AND session_id = %s) OR (level = 'instance' AND instance = %s)",
    ("session_id", "instance"),
)
_SCOPE_CLAUSES: dict[Scope, tuple[str, tuple[str, ...]]] = {
    "none": ("false", ()),
    "session": ("session_id = %s", ("session_id",)),
    "instance": ("instance = %s", ("instance",)),
    "actor": ("mount = %s", ("mount",)),
    "class": ("actor_class = %s", ("actor_class",)),
    "subtree": ("mount = %s OR starts_with(mount, %s || '.')", ("mount", "mount")),
    "profile": ("profile_key = %s", ("profile_key",)),
    "global": ("true", ()),
}


@dataclass(frozen=True, slots=True)
class Reader:
    """A read filter: the intersection of `scopes`, evaluated at the location `place`."""

    place: MemoryLocation
    scopes: tuple[Scope, ...] = ("actor",)
    trace_id: str = field(default="", compare=False)
    hidden_mounts: tuple[str, ...] = ()  # actors that the principal may not access; hides their shared memories

    def __post_init__(self) -> None:
        if not self.scopes or any(scope not in _SCOPE_CLAUSES for scope in self.scopes):
            raise Invalid(f"scope: use one of {', '.join(SCOPES)}.")

    def build_condition(self, *, any_level: bool = False) -> tuple[str, list[Any]]:
        """Build the SQL condition on the location columns, and its parameters. `any_level` omits the level check."""
        clauses = [_OWNER_CLAUSE, *(_SCOPE_CLAUSES[scope] for scope in self.scopes)]
        if not any_level and set(self.scopes) != {"global"}:
            clauses.append(_LEVEL_CLAUSE)
        condition = " AND ".join(f"({clause})" for clause, _ in clauses)
        params = [getattr(self.place, name) for _, names in clauses for name in names]
        if self.hidden_mounts:
            condition += " AND (principal_id IS NOT NULL OR mount <> ALL(%s))"
            params.append(list(self.hidden_mounts))
        return condition, params

    def build_passage_condition(self, *, any_level: bool = False) -> tuple[str, list[Any]]:
        """Build the condition for passages. Subclasses that filter on a column of `Memory` alone override it."""
        return self.build_condition(any_level=any_level)

    def build_owner_condition(self, principal_id: int | None) -> tuple[str, list[Any]]:
        """Build the condition for the passages of `principal_id`, or for the shared ones if it is None.

        It omits the level check, so that it is the same in every session and they can use one cached index.
        """
        owner_reader = replace(self, place=replace(self.place, principal_id=principal_id))
        condition, params = owner_reader.build_passage_condition(any_level=True)
        if principal_id is None:
            return f"{condition} AND principal_id IS NULL", params
        return f"{condition} AND principal_id = %s", [*params, principal_id]

    def get_memories(self) -> QuerySet[Memory]:
        """Return the current memories in scope."""
        return Memory.objects.filter(RawSQL(*self.build_condition(), BooleanField()), state=State.CURRENT)


@dataclass(frozen=True)
class ListingReader(Reader):
    """A filter for listing a user's own or the shared memories, limited to the location's mount and session if set."""

    shared: bool = False
    kind: str | None = None
    external_id: str | None = None

    def build_passage_condition(self, *, any_level: bool = False) -> tuple[str, list[Any]]:
        condition, params = replace(self, kind=None, external_id=None).build_condition(any_level=any_level)
        if not (self.kind or self.external_id):
            return condition, params
        memory_condition, memory_params = self.build_condition(any_level=any_level)
        subquery = f"SELECT id FROM matrix_memory_memory WHERE {memory_condition}"
        return f"{condition} AND memory_id IN ({subquery})", params + memory_params

    def build_condition(self, *, any_level: bool = False) -> tuple[str, list[Any]]:
        condition, params = super().build_condition(any_level=any_level)
        values = self.place.to_columns() | {"kind": self.kind, "external_id": self.external_id}
        filters = {name: values[name] for name in ("mount", "session_id", "kind", "external_id") if values[name]}
        owner_condition = "principal_id IS NULL" if self.shared else "principal_id IS NOT NULL"
        conditions = [condition, owner_condition, *(f"{column} = %s" for column in filters)]
        return " AND ".join(conditions), [*params, *filters.values()]
