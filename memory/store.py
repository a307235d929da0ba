"""Validates, deduplicates and saves memories."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from conversation.db.connections import short_transaction
from conversation.errors import Invalid, MatrixError
from conversation.models import Origin, Session
from conversation.text import KEY_LENGTH, clean_text
from memory import revising, tasks
from memory.embedders import Embedding
from memory.identity import MemoryKey, get_storage_keys
from memory.indexing import passages, vectors
from memory.indexing.words import compute_digest
from memory.models import URL_LENGTH, Author, Kind, Level, Memory, State
from memory.scopes import MemoryLocation

VALID_YEARS = range(1900, 2201)  # a date outside this range is treated as an input error
NEW_SESSION = -1  # as a location's `session_id`: create the session `session_key` together with the memory
_CHOICES = {"level": Level.values, "kind": Kind.values, "author": Author.values}


@dataclass(frozen=True, slots=True)
class Draft:
    """An unsaved memory. `place` is the location to save it at."""

    place: MemoryLocation
    content: str
    level: str = Level.ACTOR
    kind: str = Kind.FACT
    author: str = Author.USER
    created_at: datetime | None = None
    external_id: str = ""
    source_url: str = ""
    request_key: str = ""
    sources: list[int] = field(default_factory=list)

    def validate(self) -> None:
        """Raise `Invalid` or `TooLarge` for the first invalid field."""
        revising.validate_content(self.content)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise Invalid(f"{name}: use one of {', '.join(choices)}.")
        if self.level == Level.SESSION and not self.place.session_id:
            raise Invalid("level: a session-level memory needs a session.")
        if len(self.external_id) > KEY_LENGTH:
            raise Invalid(f"externalId: at most {KEY_LENGTH} characters.")
        if self.created_at and self.created_at.year not in VALID_YEARS:
            raise Invalid(f"createdAt: must lie between the years {VALID_YEARS[0]} and {VALID_YEARS[-1]}.")
        if self.source_url and not _is_http_url(self.source_url):
            raise Invalid(f"sourceUrl: must be an http or https address of up to {URL_LENGTH} characters.")

    def to_memory(self) -> Memory:
        """Validate the draft and return it as an unsaved `Memory`."""
        self.validate()
        content, created_at = clean_text(self.content), self.created_at or timezone.now()
        return Memory(
            **self.place.to_columns(),
            content=content,
            digest=compute_digest(content),
            level=self.level,
            kind=self.kind,
            author=self.author,
            created_at=created_at.astimezone(UTC) if created_at.tzinfo else created_at.replace(tzinfo=UTC),
            external_id=clean_text(self.external_id),
            source_url=clean_text(self.source_url),
            request_key=self.request_key,
            sources=self.sources,
        )


def _is_http_url(url: str) -> bool:
    try:
        URLValidator(["http", "https"])(url)
    except ValidationError:
        return False
    return len(url) <= URL_LENGTH


class SaveResult(NamedTuple):
    """The stored memory for a draft, and whether this save created it."""

    memory: Memory
    created: bool


def save(place: MemoryLocation, content: str, *, replaces: Memory | None = None, **fields: Any) -> Memory:
    """Save and return one memory, which is searchable immediately.

    `replaces` is the fact that it corrects. `fields` are the optional fields of `Draft`.
    """
    draft = Draft(place, content, **fields)
    if replaces:
        draft = _relocate_correction(replaces, draft)
    return _save_memories([draft], [draft.to_memory()], update=True, replaces=replaces)[0].memory


def _relocate_correction(old: Memory, draft: Draft) -> Draft:
    """Move a correction from another actor or profile to the location of `old`, so that the same readers find it."""
    location = draft.place
    old_location = replace(MemoryLocation.from_memory(old), principal_id=location.principal_id, tenant=location.tenant)
    if replace(old_location, session_id=location.session_id, session_key=location.session_key) == location:
        return draft
    request_key = draft.request_key if old_location.session_id == location.session_id else ""
    return replace(draft, place=old_location, request_key=request_key)


def save_many(drafts: Sequence[Draft], *, update: bool = False, embed: bool = True) -> list[SaveResult]:
    """Save `drafts` atomically, and return one result per draft, in order.

    A duplicate is not inserted. That is a draft with an existing `external_id`, or with the same content
    and location (and `created_at`, if set). With `update`, an existing `external_id` gets the new content.
    Without `embed`, the background job computes the vectors.
    """
    return _save_memories(drafts, build_memories(drafts), update=update, embed=embed)


def build_memories(drafts: Iterable[Draft]) -> list[Memory]:
    """Validate `drafts` and return them as unsaved memories. An error includes the index of the invalid draft."""
    memories = []
    for index, draft in enumerate(drafts):
        try:
            memories.append(draft.to_memory())
        except MatrixError as error:
            raise add_item_index(index, error) from None
    return memories


def add_item_index(index: int, error: MatrixError) -> MatrixError:
    """Return a copy of `error` whose message starts with `items.<index>`."""
    return type(error)(f"items.{index}: {error.message}", code=error.code)


def _save_memories(
    drafts: Sequence[Draft], memories: list[Memory], update: bool, embed: bool = True, replaces: Memory | None = None
) -> list[SaveResult]:
    keys = _get_draft_keys(drafts, memories)
    embeddings: Mapping[str, Embedding] = {}
    if embed:  # before the transaction, which must not block on the embedder
        existing = _find_duplicates(memories)
        embeddings = vectors.embed_texts(
            text
            for key, memory in zip(keys, memories, strict=True)
            if key not in existing or (update and existing[key].content != memory.content)
            for text in passages.split_content(memory.content)
        )
    with short_transaction():
        revising.lock_owners(memories)
        if memories_without_session := [memory for memory in memories if memory.session_id == NEW_SESSION]:
            _create_sessions(memories_without_session)
            keys = _get_draft_keys(drafts, memories)
        existing = _find_duplicates(memories)
        results = [
            SaveResult(existing.setdefault(key, memory), existing[key] is memory)
            for key, memory in zip(keys, memories, strict=True)
        ]
        new_memories = [memory for memory, created in results if created]
        Memory.objects.bulk_create(new_memories, passages.ROWS_PER_INSERT)
        if not passages.insert_passages(new_memories, embeddings):
            transaction.on_commit(tasks.enqueue_embedding)
        for (stored, created), incoming in zip(results, memories, strict=True):
            if update and not created and incoming.external_id and stored.state == State.CURRENT:
                revising.update_content(stored, incoming.content, embeddings, incoming.source_url)
        if replaces:
            revising.supersede_fact(replaces, results[0].memory)
    return results


def _create_sessions(memories: list[Memory]) -> None:
    @cache
    def get_or_create_session(principal_id: int, key: str, mount: str, profile_key: str) -> Session:
        # Origin.IMPORT, so that a prompt without a session id does not resume this empty session.
        defaults = {"target_key": mount, "profile_key": profile_key, "origin": Origin.IMPORT}
        return Session.objects.get_or_create(principal_id=principal_id, key=key, defaults=defaults)[0]

    for memory in memories:
        memory.session = get_or_create_session(
            memory.principal_id, memory.session_key, memory.mount, memory.profile_key
        )


def _get_draft_keys(drafts: Sequence[Draft], memories: list[Memory]) -> list[MemoryKey]:
    return [
        get_storage_keys(memory)[0 if draft.created_at else -1] for draft, memory in zip(drafts, memories, strict=True)
    ]


def _find_duplicates(memories: list[Memory]) -> dict[MemoryKey, Memory]:
    """Return the stored rows that may duplicate `memories`, by storage key."""
    owner_ids = {memory.principal_id for memory in memories}
    episodes = [memory for memory in memories if memory.is_turn_episode]
    rows = Memory.objects.filter(
        Q(principal__in=owner_ids - {None}) | Q(principal=None),
        Q(digest__in={memory.digest for memory in memories if not (memory.external_id or memory.is_turn_episode)})
        | (Q(external_id__in={memory.external_id for memory in memories} - {""}) & ~Q(external_id=""))
        | Q(
            session__in={memory.session_id for memory in episodes},
            request_key__in={memory.request_key for memory in episodes},
        ),
    )
    # Forgotten or superseded content can be saved again, but importing the old copy must not restore it.
    return {key: row for row in rows for key in get_storage_keys(row)[: None if row.state == State.CURRENT else 1]}
