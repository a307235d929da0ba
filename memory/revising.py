"""Edits, supersedes and forgets memories. The caller must have checked the user's permission to change them."""

from collections.abc import Iterable, Mapping
from copy import copy
from zlib import crc32

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from conversation.db.connections import execute_sql, short_transaction
from conversation.errors import Conflict, Invalid, NotFound, TooLarge
from conversation.text import clean_text
from memory import tasks
from memory.conf import MemorySettings
from memory.embedders import Embedding
from memory.indexing import passages, vectors
from memory.indexing.words import compute_digest
from memory.models import Author, Kind, Memory, Passage, State
from memory.scopes import MemoryLocation

_LOCK_NAMESPACE = 0x4D454D4F


def validate_content(content: str) -> str:
    """Return `content` sanitized for storage. Raises if it is blank or too long."""
    max_chars = MemorySettings.load().memory_max_chars
    if len(content) > max_chars:
        raise TooLarge(f"content: at most {max_chars} characters.")
    if not content.strip():
        raise Invalid("content: must not be empty.")
    return clean_text(content)


def lock_owners(items: Iterable[Memory | MemoryLocation]) -> None:
    """Lock the owners of `items` until the transaction ends, to serialize their saves, edits and deletions."""
    for lock_key in sorted({crc32(f"{item.principal_id} {item.tenant}".encode()) >> 1 for item in items}):
        execute_sql("SELECT pg_advisory_xact_lock(%s, %s)", [_LOCK_NAMESPACE, lock_key])


def edit(memory: Memory, content: str, *, by_staff: bool = False) -> Memory:
    """Replace the content of `memory` and embed it again. It keeps its id, and the old content joins its history."""
    content = validate_content(content)
    embeddings = vectors.embed_texts(passages.split_content(content))
    with short_transaction():
        memory = _lock_and_reload(memory)
        update_content(memory, content, embeddings, memory.source_url, by_staff)
    return memory


def update_content(
    memory: Memory, content: str, embeddings: Mapping[str, Embedding], source_url: str, by_staff: bool = False
) -> None:
    """Write an edit of `memory` to the database. The caller must hold the owner's lock."""
    if content != memory.content:
        old_version = copy(memory)
        old_version.pk, old_version.superseded_by, old_version.state = None, memory, State.SUPERSEDED
        old_version.external_id = old_version.request_key = ""
        old_version.created_at, old_version.edited_at, old_version.awaits_extraction = memory.stated_at, None, False
        old_version.save(force_insert=True)
        memory.content, memory.digest, memory.edited_at = content, compute_digest(content), timezone.now()
        memory.author = Author.STAFF if by_staff or memory.principal_id is None else Author.USER
        memory.passages.all().delete()
        if not passages.insert_passages([memory], embeddings):
            transaction.on_commit(tasks.enqueue_embedding)
        _find_source_episodes(memory).update(corrected_by=memory)
    memory.source_url = source_url
    memory.save()


@short_transaction()
def supersede_fact(old: Memory, new: Memory) -> None:
    """Move `old` into the history of `new`, which then outranks the source episodes of `old`."""
    old, new = _lock_and_reload(old), _lock_and_reload(new)
    if old == new:
        return
    if (old.kind, old.principal_id, old.tenant, old.level) != (Kind.FACT, new.principal_id, new.tenant, new.level):
        raise Invalid("A fact can only replace a fact of the same owner and level.")
    versions = Memory.objects.filter(Q(pk=old.pk) | Q(superseded_by=old))
    versions.update(state=State.SUPERSEDED, superseded_by=new)
    old.passages.all().delete()
    outdated_episodes = old.corrects.all() | _find_source_episodes(old)
    outdated_episodes.exclude(digest__in=new.sources).update(corrected_by=new)
    _find_source_episodes(new).update(corrected_by=None)  # a corrected statement may have become true again


@short_transaction()
def add_fact_sources(fact: Memory, sources: Iterable[int]) -> Memory:
    """Add the episode digests in `sources` to `fact`, to merge a duplicate. The content is unchanged."""
    fact = _lock_and_reload(fact)
    if new_sources := set(sources) - set(fact.sources):
        fact.sources += sorted(new_sources)
        if fact.author == Author.ASSISTANT:
            fact.author = Author.EXTRACTION
        fact.save(update_fields=["sources", "author"])
    return fact


def history(memory: Memory) -> list[Memory]:
    """Return every version of `memory`, the current one first."""
    current = memory.superseded_by or memory
    return [current, *current.earlier.order_by("-created_at", "-id")]


@short_transaction()
def forget(memory: Memory) -> list[int]:
    """Erase `memory`, its history and its source episodes, and return the erased ids.

    Erasing an episode also erases the facts that were extracted from it.
    """
    lock_owners([memory])
    if memory.principal_id is None:  # only staff can recreate a shared memory, so it needs no tombstone
        ids = [version.pk for version in _include_history(Memory.objects.all(), [memory])]
        Memory.objects.filter(pk__in=ids).delete()
        return ids
    memory.refresh_from_db()
    owned = Memory.objects.filter(principal=memory.principal_id).exclude(state=State.FORGOTTEN)
    versions = _include_history(owned, owned.filter(pk=memory.pk))
    if memory.kind == Kind.EPISODE:
        versions += _include_history(owned, owned.filter(sources__overlap=[version.digest for version in versions]))
    digests = {digest for version in versions for digest in (*version.sources, version.digest)}
    episodes = owned.filter(kind=Kind.EPISODE, digest__in=digests).exclude(pk__in=[version.pk for version in versions])
    # An edited episode matches through the digest of an earlier version.
    versions += _include_history(owned, [episode.superseded_by or episode for episode in episodes])
    ids = sorted({version.pk for version in versions})
    _erase_memories(ids)
    return ids


@short_transaction()
def forget_request(location: MemoryLocation, request_key: str) -> None:
    """Erase the episode of a request, even if it is not saved yet. A prompt that asks to forget repeats the secret."""
    fields = {"kind": Kind.EPISODE, "request_key": request_key}
    Memory.objects.bulk_create([Memory(**location.to_columns(), **fields, digest=0)], ignore_conflicts=True)
    _erase_memories(list(Memory.objects.filter(session=location.session_id, **fields).values_list("pk", flat=True)))


def _erase_memories(ids: list[int]) -> None:
    """Reduce the memories with `ids` to tombstones."""
    Passage.objects.filter(memory__in=ids).delete()
    Memory.objects.filter(corrected_by__in=ids).update(corrected_by=None)
    Memory.objects.filter(pk__in=ids).update(
        state=State.FORGOTTEN, content="", source_url="", superseded_by=None, awaits_extraction=False
    )


def _include_history(queryset: QuerySet[Memory], memories: Iterable[Memory]) -> list[Memory]:
    """Return `memories` followed by their earlier versions in `queryset`."""
    current_versions = list(memories)
    return [*current_versions, *queryset.filter(superseded_by__in=current_versions)]


def _find_source_episodes(fact: Memory) -> QuerySet[Memory]:
    return Memory.objects.filter(
        principal=fact.principal_id, kind=Kind.EPISODE, state=State.CURRENT, digest__in=fact.sources
    )


def _lock_and_reload(memory: Memory) -> Memory:
    """Lock the owner of `memory` and reload it. Raises if it was forgotten or superseded."""
    lock_owners([memory])
    reloaded = Memory.objects.exclude(state=State.FORGOTTEN).filter(pk=memory.pk).first()
    if reloaded is None:
        raise NotFound("There is no such memory.")
    if reloaded.state == State.SUPERSEDED:
        raise Conflict(f"Memory {reloaded.pk} was superseded by {reloaded.superseded_by_id}.")
    return reloaded
