"""Keys that determine whether two memories are duplicates."""

from collections.abc import Hashable

from memory.models import Memory

MemoryKey = tuple[Hashable, ...]


def get_unique_keys(memory: Memory) -> list[MemoryKey]:
    """Return a key for each unique constraint that applies to `memory`: its external id first, then its turn."""
    keys: list[MemoryKey] = []
    if memory.external_id:
        keys.append((*_get_owner_key(memory), memory.external_id))
    if memory.is_turn_episode:
        keys.append((memory.session_id, memory.request_key))
    return keys


def get_storage_keys(memory: Memory) -> list[MemoryKey]:
    """Return the keys that deduplicate a save. Of a content key's two forms, the one with `created_at` is first."""
    content_key = (*_get_content_key(memory), memory.session_id)
    return get_unique_keys(memory)[:1] or [(*content_key, memory.created_at), content_key]


def get_portable_key(memory: Memory) -> MemoryKey:
    """Return a key for this version of the content that still matches after its session is deleted or re-imported."""
    return *_get_content_key(memory), memory.session_key, memory.stated_at


def get_import_key(memory: Memory) -> MemoryKey:
    """Return the key that deduplicates an imported row: its turn, else its external id, else its portable key."""
    unique_keys = get_unique_keys(memory)
    return unique_keys[-1] if unique_keys else get_portable_key(memory)


def _get_owner_key(memory: Memory) -> MemoryKey:
    return memory.tenant, memory.principal_id, memory.mount


def _get_content_key(memory: Memory) -> MemoryKey:
    return *_get_owner_key(memory), memory.instance, memory.profile_key, memory.level, memory.kind, memory.digest
