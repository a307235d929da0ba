"""List, search and load memories for their owner. No scope restricts a user's access to their own memories."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from agents.policy.access import has_permission
from agents.remembering.readers import SHARE_PERMISSION, get_hidden_mounts, get_shared_location
from conversation.errors import NotFound
from conversation.models import Principal
from memory import access, revising, search
from memory.models import Memory, State
from memory.scopes import ListingReader, MemoryLocation, Reader


@dataclass(frozen=True, slots=True)
class MemoryFilter:
    """Which of a user's memories to list or search. An empty field matches all."""

    target: str | None = None
    kind: str | None = None
    session_id: str | None = None
    external_id: str | None = None
    shared: bool = False  # select the tenant's shared memories instead of the user's own


def list_memories(principal: Principal, memory_filter: MemoryFilter) -> QuerySet[Memory]:
    """Return the current memories of `principal` that match `memory_filter`."""
    fields = {
        "mount": memory_filter.target,
        "kind": memory_filter.kind,
        "session__key": memory_filter.session_id,
        "external_id": memory_filter.external_id,
    }
    memories = Memory.objects.filter(
        _build_shared_filter(principal) if memory_filter.shared else Q(principal=principal)
    )
    return memories.filter(state=State.CURRENT, **{name: value for name, value in fields.items() if value})


def load_readable_memories(principal: Principal, ids: Sequence[int]) -> list[Memory]:
    """Load the memories with `ids`, in that order, that `principal` owns or that are shared with them."""
    memories = Memory.objects.filter(Q(principal=principal) | _build_shared_filter(principal), pk__in=ids)
    by_id = memories.exclude(state=State.FORGOTTEN).in_bulk()
    return [by_id[pk] for pk in dict.fromkeys(ids) if pk in by_id]


def get_memory(principal: Principal, memory_id: int, action: str, trace_id: str = "") -> Memory:
    """Return a memory that `principal` may read, or log `action` as denied and raise NotFound."""
    memories = load_readable_memories(principal, [memory_id] if 0 <= memory_id < 2**63 else [])
    if not memories:
        reader = Reader(MemoryLocation.from_principal(principal, ""), ("global",), trace_id)
        access.log_and_raise(reader, action, NotFound("There is no such memory."), [memory_id])
    return memories[0]


def list_versions(principal: Principal, memory_id: int) -> list[Memory]:
    """Return the versions of a memory that `principal` may read."""
    return load_readable_memories(
        principal, [version.pk for version in revising.history(get_memory(principal, memory_id, "read"))]
    )


def get_writable_memory(principal: Principal, memory_id: int, action: str, trace_id: str = "") -> Memory:
    """Return a memory that `principal` may change. A shared one requires `SHARE_PERMISSION`."""
    memory = get_memory(principal, memory_id, action, trace_id)
    if memory.principal_id is None:
        get_shared_location(principal, MemoryLocation.from_principal(principal, memory.mount))
    return memory


def search_memories(principal: Principal, query: str, memory_filter: MemoryFilter, limit: int) -> list[search.Hit]:
    """Search the memories that `list_memories` returns, at every level."""
    session = principal.sessions.filter(key=memory_filter.session_id).first() if memory_filter.session_id else None
    if memory_filter.session_id and not session:
        return []
    hidden_mounts = (
        get_hidden_mounts(principal) if memory_filter.shared and not has_permission(principal, SHARE_PERMISSION) else ()
    )
    location = MemoryLocation.from_principal(principal, memory_filter.target or "", session=session)
    reader = ListingReader(
        location,
        ("global",),
        hidden_mounts=hidden_mounts,
        shared=memory_filter.shared,
        kind=memory_filter.kind,
        external_id=memory_filter.external_id,
    )
    return search.search_without_logging(reader, query, limit)


def _build_shared_filter(principal: Principal) -> Q:
    """Match every shared version if `principal` has `SHARE_PERMISSION`, else the current ones of their actors."""
    in_tenant = Q(principal=None, tenant=principal.tenant)
    if has_permission(principal, SHARE_PERMISSION):
        return in_tenant
    return in_tenant & Q(state=State.CURRENT) & ~Q(mount__in=get_hidden_mounts(principal))
