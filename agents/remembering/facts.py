"""Load the input of fact extraction, and validate and store the model's findings."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import zip_longest

from django.db.models import QuerySet
from django.db.models.functions import Length
from django.utils import timezone
from pydantic import BaseModel

from agents.remembering.grounding import is_grounded
from conversation.db.connections import run_in_db, short_transaction
from conversation.text import Text, estimate_tokens
from memory import revising, search, store
from memory.indexing import vectors
from memory.indexing.words import compute_digest
from memory.models import Author, Kind, Level, Memory, State
from memory.scopes import MemoryLocation, Reader

MAX_EPISODES_PER_CALL = 30
MAX_EPISODE_CHARACTERS = 4000
MAX_FACT_CHARACTERS = 500
MAX_FACTS_PER_CALL = 100
KNOWN_FACTS = 60  # the most that one call is sent
RETRY_PERIOD = timedelta(days=1)


class Finding(BaseModel):
    """A fact that the model extracted, with the number of the message that states it."""

    message: int  # counts from 1, as does `corrects`
    fact: Text
    replaces: int | None = None  # a known fact's id
    corrects: int | None = None  # an earlier finding


def get_pending_episodes() -> QuerySet[Memory]:
    """Return the episodes that await extraction."""
    return Memory.objects.filter(awaits_extraction=True)


def get_episode_text(episode: Memory) -> str:
    """Return the part of `episode` that extraction reads."""
    return episode.content[:MAX_EPISODE_CHARACTERS]


def load_next_episodes(principal_id: int, max_tokens: int) -> list[Memory]:
    """Load the oldest pending episodes that share an actor and a profile, up to `max_tokens`."""
    oldest = list(get_pending_episodes().filter(principal=principal_id).order_by("pk")[:MAX_EPISODES_PER_CALL])
    batch = [
        episode
        for episode in oldest
        if (episode.mount, episode.profile_key) == (oldest[0].mount, oldest[0].profile_key)
    ]
    return _take_fitting(batch, max_tokens)


async def find_related_facts(episodes: list[Memory], max_tokens: int) -> list[Memory]:
    """Return the facts that `episodes` might repeat or correct: all if there are few, else the best matches."""
    candidates = (
        _get_sibling_facts(episodes[0])
        .alias(length=Length("content"))
        .filter(state=State.CURRENT, length__lte=MAX_FACT_CHARACTERS)
        .exclude(author=Author.ASSISTANT)
    )
    newest = await run_in_db(lambda: list(candidates.order_by("-pk")[: KNOWN_FACTS + 1]))
    if len(newest) <= KNOWN_FACTS:
        return _take_fitting(newest, max_tokens)
    reader, rankings = Reader(MemoryLocation.from_memory(episodes[0])), []
    for episode in episodes:
        embedding = await vectors.aembed_query(episode.content)
        rankings.append(
            await run_in_db(search.rank_memories, reader, episode.content, embedding, KNOWN_FACTS, skip_turns=True)
        )
    ids = dict.fromkeys(hit.memory.pk for rank in zip_longest(*rankings) for hit in rank if hit)
    candidates_by_id = await run_in_db(candidates.in_bulk, list(ids))
    return _take_fitting([candidates_by_id[pk] for pk in ids if pk in candidates_by_id][:KNOWN_FACTS], max_tokens)


def skip_expired_episodes(episodes: list[Memory]) -> None:
    """Stop retrying `episodes` older than `RETRY_PERIOD`, so that ones a provider always rejects block no others."""
    ids = [episode.pk for episode in episodes if episode.created_at < timezone.now() - RETRY_PERIOD]
    get_pending_episodes().filter(pk__in=ids).update(awaits_extraction=False)


@short_transaction()
def store_findings(episodes: list[Memory], known_facts: list[Memory], findings: list[Finding]) -> None:
    """Store the `findings` that are grounded in `episodes`, and mark those as extracted.

    The embedding job adds the vectors later.
    """
    revising.lock_owners(episodes)
    # During the model call, an episode may have been forgotten, edited or deleted with its session.
    pending = get_pending_episodes().filter(pk__in=[episode.pk for episode in episodes])
    unchanged_versions = set(pending.values_list("pk", "digest"))
    sources = {
        number: episode
        for number, episode in enumerate(episodes, 1)
        if (episode.pk, episode.digest) in unchanged_versions
    }
    known_by_id = {fact.pk: fact for fact in known_facts}
    stored_facts: dict[int, Memory | None] = {}
    for position, finding in enumerate(findings[:MAX_FACTS_PER_CALL], 1):
        if episode := sources.get(finding.message):
            replaced_fact = stored_facts.get(finding.corrects or 0) or known_by_id.get(finding.replaces or 0)
            stored_facts[position] = _store_fact(
                episode, finding.fact.strip(), replaced_fact and _load_current_version(replaced_fact)
            )
    pending.update(awaits_extraction=False)


def _store_fact(episode: Memory, content: str, replaced_fact: Memory | None) -> Memory | None:
    """Save or confirm a fact, and supersede `replaced_fact`. Return None if it is invalid or was forgotten."""
    replaced_content = replaced_fact.content if replaced_fact else ""
    if len(content) > MAX_FACT_CHARACTERS or not is_grounded(content, get_episode_text(episode), replaced_content):
        return None
    same_digest = Memory.objects.filter(principal=episode.principal_id, digest=compute_digest(content))
    if duplicate := (same_digest & _get_sibling_facts(episode)).filter(state=State.CURRENT).first():
        fact = revising.add_fact_sources(duplicate, [episode.digest])
    elif same_digest.filter(state=State.FORGOTTEN).exists():
        return None
    else:
        draft = store.Draft(
            MemoryLocation.from_memory(episode),
            content,
            author=Author.EXTRACTION,
            created_at=episode.stated_at,
            request_key=episode.request_key,
            sources=[episode.digest],
        )
        [(fact, _)] = store.save_many([draft], embed=False)
    if replaced_fact and fact.state == State.CURRENT:
        revising.supersede_fact(replaced_fact, fact)
    return fact


def _load_current_version(fact: Memory) -> Memory | None:
    reloaded = Memory.objects.filter(pk=fact.pk).exclude(state=State.FORGOTTEN).first()
    return reloaded and (reloaded.superseded_by or reloaded)


def _get_sibling_facts(episode: Memory) -> QuerySet[Memory]:
    """Return the facts of the same actor and profile, so that any scope that saw an old fact sees its correction."""
    return Memory.objects.filter(
        principal=episode.principal_id,
        mount=episode.mount,
        profile_key=episode.profile_key,
        kind=Kind.FACT,
        level=Level.ACTOR,
    )


def _take_fitting(memories: Sequence[Memory], max_tokens: int) -> list[Memory]:
    """Return the leading `memories` that fit `max_tokens`, and at least one."""
    for index, memory in enumerate(memories):
        max_tokens -= estimate_tokens(get_episode_text(memory))
        if index and max_tokens < 0:
            return list(memories[:index])
    return list(memories)
