"""Search other users' memories for staff. The admin checks the permission, and every result shown is logged."""

from django.db.models import FloatField, QuerySet
from django.db.models.expressions import RawSQL

from agents.policy.access import get_permitted_actor
from agents.remembering.readers import build_location, get_hidden_mounts, resolve_scopes
from conversation.models import Principal
from conversation.sessions import get_session
from conversation.text import clean_text
from memory import access, search
from memory.indexing import vectors
from memory.models import Memory, Passage
from memory.scopes import Reader, Scope


def search_as_principal(
    staff: Principal,
    principal: Principal,
    target: str,
    query: str,
    *,
    scope: Scope | None = None,
    session_id: str | None = None,
    profile_key: str | None = None,
    limit: int = 10,
) -> list[search.Hit]:
    """Return the hits that `principal` would get at `target`. The access log names `staff`, not `principal`."""
    actor = get_permitted_actor(principal, target)
    location = build_location(principal, actor, get_session(principal, session_id) if session_id else None, profile_key)
    reader = Reader(location, resolve_scopes(actor, location, scope), hidden_mounts=get_hidden_mounts(principal))
    hits = search.search_without_logging(reader, query, limit)
    memories = [hit.memory for hit in hits]
    access.log_staff_read(
        staff, "search", memories, owner=principal, detail=f"As {target}, in {'+'.join(reader.scopes)}"
    )
    return hits


def find_nearest_memories(memories: QuerySet[Memory], query: str, limit: int = 100) -> dict[int, float]:
    """Return the cosine similarity to `query` of the nearest `memories`, by id. The caller logs those it shows."""
    embedding = vectors.embed_query(clean_text(query))
    if embedding is None:
        return {}
    passages = Passage.objects.filter(memory__in=memories, embedder=embedding.embedder, dimensions=embedding.dimensions)
    ranked = passages.annotate(distance=RawSQL("vector <#> %s", [embedding.literal], FloatField())).order_by("distance")
    similarities: dict[int, float] = {}
    for memory_id, distance in ranked.values_list("memory_id", "distance")[:limit]:
        similarities.setdefault(memory_id, -distance)
    return similarities
