"""Save memories that a user submits by target and session id, after checking their access."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from agents.remembering.readers import (
    build_location,
    check_session_matches,
    check_uses_memory,
    get_shared_location,
    resolve_target,
)
from conversation.errors import Invalid, MatrixError
from conversation.models import Principal
from conversation.sessions import get_session
from conversation.text import Key
from memory import store
from memory.models import Author, Level, Memory
from memory.scopes import MemoryLocation
from memory.store import NEW_SESSION


class NewMemory(BaseModel):
    """A memory to save."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid")

    target: Key
    content: str
    level: Level = Level.ACTOR
    session_id: Key | None = None
    profile_key: Key | None = None
    created_at: datetime | None = None
    external_id: Key | None = None
    source_url: str | None = None
    shared: bool = False

    def get_location_key(self) -> tuple[str, str | None, str | None, bool]:
        """Return the fields that determine where the memory is stored."""
        return self.target, self.session_id, self.profile_key, self.shared

    def get_draft_fields(self) -> dict[str, Any]:
        """Return the keyword arguments for `store.save` and `store.Draft`."""
        return {
            "level": self.level,
            "author": Author.STAFF if self.shared else Author.USER,
            "created_at": self.created_at,
            "external_id": self.external_id or "",
            "source_url": self.source_url or "",
        }


def save(principal: Principal, item: NewMemory) -> Memory:
    """Save one memory for `principal`. Its session, if it names one, must exist."""
    if item.session_id:
        get_session(principal, item.session_id)
    return store.save(_resolve_location(principal, *item.get_location_key()), item.content, **item.get_draft_fields())


def save_all(principal: Principal, items: Sequence[NewMemory]) -> list[Memory]:
    """Save all `items` or none, and return them in order. Unknown sessions are created in the same transaction."""
    resolve_cached = cache(lambda *location_key: _resolve_location(principal, *location_key))
    new_session_locations: dict[str, MemoryLocation] = {}
    drafts = []
    for index, item in enumerate(items):
        try:
            location = resolve_cached(*item.get_location_key())
            if location.session_id == NEW_SESSION:
                first_location = new_session_locations.setdefault(location.session_key, location)
                check_session_matches(first_location.mount, first_location.profile_key, item.target, item.profile_key)
                location = first_location
            drafts.append(store.Draft(location, item.content, **item.get_draft_fields()))
            drafts[-1].validate()
        except MatrixError as error:
            raise store.add_item_index(index, error) from None
    return [saved.memory for saved in store.save_many(drafts, update=True)]


def _resolve_location(
    principal: Principal, target: str, session_id: str | None, profile_key: str | None, is_shared: bool
) -> MemoryLocation:
    actor = resolve_target(principal, target, "save")
    session = principal.sessions.filter(key=session_id).first() if session_id else None
    if session:
        check_session_matches(session.target_key, session.profile_key, target, profile_key)
        check_uses_memory(session)
    location = build_location(principal, actor, session, profile_key)
    if is_shared and session_id:
        raise Invalid("sessionId: a shared memory belongs to no session.")
    if is_shared:
        return get_shared_location(principal, location)
    return replace(location, session_id=NEW_SESSION, session_key=session_id) if session_id and not session else location
