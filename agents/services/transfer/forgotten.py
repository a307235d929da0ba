"""Detect forgotten memories in an import, even if their session was deleted or has a new id."""

from collections.abc import Hashable

from conversation.models import Principal
from memory.identity import get_portable_key
from memory.models import Kind, Memory, State


class ForgottenMemories:
    """The set of a principal's forgotten memories. `in` tests whether an unsaved memory matches one."""

    def __init__(self, principal: Principal) -> None:
        self._match_keys: set[Hashable] = set()
        for memory in principal.memories.filter(state=State.FORGOTTEN).iterator():
            self._match_keys |= _get_match_keys(memory)
            # Match a fact's source episodes too. They are forgotten with it, unless their session was deleted first.
            self._match_keys.update((source, memory.request_key) for source in memory.sources)

    def __bool__(self) -> bool:
        return bool(self._match_keys)

    def __contains__(self, memory: Memory) -> bool:
        return not self._match_keys.isdisjoint(_get_match_keys(memory))


def _get_match_keys(memory: Memory) -> set[Hashable]:
    """Return keys that combine the content with its time or request, since forgotten text can be stated again."""
    if memory.kind == Kind.FACT:
        return {get_portable_key(memory)}
    # A version from before an edit keeps only its time, and a chat without dates has only its request key.
    return {(memory.digest, value) for value in (memory.stated_at, memory.request_key) if value}
