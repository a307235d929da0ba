"""A turn's use of memory: recall before the model is called, and store the prompt while it answers."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from django.db import IntegrityError, transaction

from agents.core.actor import Context
from agents.core.registry import registry
from agents.remembering import extraction
from agents.remembering.readers import build_actor_reader, build_location, is_memory_enabled
from conversation.db.connections import CONNECTION_ERRORS, DB_THREAD_COUNT, run_in_db
from conversation.errors import Forbidden
from conversation.models import Origin, Principal, Request, Role, Session
from memory import access, episodes, plans, search
from memory.embedders import Embedding
from memory.indexing import vectors
from memory.models import Author

logger = logging.getLogger(__name__)

RECALL_LIMIT = 10
MAX_EXCERPT_CHARACTERS = 1500  # a longer memory is reduced to the part that matched
MAX_CONCURRENT_SEARCHES = (
    DB_THREAD_COUNT // 2
)  # a large scope's first search is slow, and the frame log must not wait for it

_search_semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class MemoryExcerpt:
    """A search hit in the form that a model receives."""

    id: int
    content: str
    score: float
    kind: str  # a label from which the model can judge its reliability
    created_at: datetime

    @classmethod
    def from_hit(cls, hit: search.Hit) -> MemoryExcerpt:
        """Return the excerpt of `hit`, labelled by its origin."""
        memory = hit.memory
        if memory.corrected_by_id:
            kind = "episode, since corrected"
        elif memory.principal_id is None:
            kind = "shared"
        else:
            kind = "assistant's note" if memory.author == Author.ASSISTANT else memory.kind
        return cls(memory.pk, hit.get_excerpt(MAX_EXCERPT_CHARACTERS), hit.score, kind, memory.stated_at)

    def to_dict(self) -> dict[str, Any]:
        """Return the memory as a model sees it in a tool result."""
        date = self.created_at.date().isoformat()
        return {"id": self.id, "date": date, "kind": self.kind, "content": self.content, "score": self.score}


@dataclass(frozen=True, slots=True)
class RecallResult:
    """The memories and the active plan for one turn."""

    memories: list[MemoryExcerpt] = field(default_factory=list)
    plan: dict[str, Any] | None = None


async def recall_memories(ctx: Context, prompt: str, visible_request_keys: Collection[str]) -> RecallResult:
    """Return the best memories for `prompt`, except those of `visible_request_keys`, and the active plan."""
    if ctx.session is None or not is_memory_enabled(ctx):
        return RecallResult()
    query = ""
    if "none" not in ctx.restrictions.memory_scopes:
        # A request that continues another has no prompt of its own.
        query = prompt.strip() or await run_in_db(_load_last_prompt, ctx.session)
    embedding = await vectors.aembed_query(query) if query else None
    skipped_request_keys = {*visible_request_keys, ctx.request.key} if ctx.request else visible_request_keys
    async with _search_semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONCURRENT_SEARCHES)):
        return await run_in_db(_load_recall, ctx, ctx.session.target_key, query, embedding, skipped_request_keys)


def _load_last_prompt(session: Session) -> str:
    prompts = session.messages.filter(role=Role.USER).order_by("position").values_list("content", flat=True)
    return (prompts.last() or "").strip()


def _load_recall(
    ctx: Context, mount: str, query: str, embedding: Embedding | None, skipped_request_keys: Collection[str]
) -> RecallResult:
    plan = plans.load_active_plan_dict(ctx.principal.pk, mount)
    if not query:
        return RecallResult([], plan)
    try:
        reader = build_actor_reader(ctx, registry.get(mount), "recall")
    except Forbidden:  # logged; the turn continues without memories
        return RecallResult([], plan)
    hits = search.rank_memories(
        reader, query, embedding, RECALL_LIMIT, skip_requests=skipped_request_keys, distinct=True
    )
    access.log_access(reader, "recall", [hit.memory for hit in hits])
    return RecallResult([MemoryExcerpt.from_hit(hit) for hit in hits], plan)


async def learn_from_prompt(ctx: Context, prompt: str) -> None:
    """Store a user's `prompt` as an episode, and schedule fact extraction. This is idempotent."""
    if not (ctx.origin == Origin.PERSON and ctx.session and ctx.request and is_memory_enabled(ctx)):
        return
    try:
        await run_in_db(_store_episode, ctx.principal, ctx.session, ctx.request.key, prompt)
    except IntegrityError:
        pass  # the user was erased concurrently
    except CONNECTION_ERRORS:
        logger.warning("The episode of request %s could not be stored.", ctx.request.key, exc_info=True)


def store_request_episode(request: Request) -> None:
    """Store the episode like `learn_from_prompt`, for a turn that was cancelled, failed or crashed."""
    if request.origin == Origin.PERSON and request.session.uses_memory:
        _store_episode(request.principal, request.session, request.key, request.prompt)


def _store_episode(principal: Principal, session: Session, request_key: str, prompt: str) -> None:
    actor = registry.find(session.target_key)
    if actor and actor.promptable and prompt.strip():
        should_extract = bool(extraction.get_extraction_chain())
        episodes.save_episode(
            build_location(principal, actor, session), prompt.strip(), request_key, extract=should_extract
        )
        if should_extract:
            transaction.on_commit(lambda: extraction.schedule_extraction(principal.pk))
