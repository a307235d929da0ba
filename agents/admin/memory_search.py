"""Search across owners, which no memory scope allows and only staff may run."""

from typing import NamedTuple

from django.db.models import Case, FloatField, Q, QuerySet, When
from django.db.models.functions import Coalesce

from agents.remembering.staff import find_nearest_memories
from memory.models import Memory

MAX_COMPARED_MEMORIES = 20_000  # no vector index spans owners, so this bounds a sequential scan


class RankedSearch(NamedTuple):
    """The result of `rank_memories`."""

    memories: QuerySet[Memory]  # each with a `rank`, and a `similarity` if it is among the nearest
    warning: str  # set if the search was partial


def rank_memories(memories: QuerySet[Memory], query: str) -> RankedSearch:
    """Rank substring matches of `query` first, then the nearest vectors among the latest `MAX_COMPARED_MEMORIES`."""
    latest = memories.order_by("-pk").values("pk")
    cosines = find_nearest_memories(Memory.objects.filter(pk__in=latest[:MAX_COMPARED_MEMORIES]), query)
    similarity = Case(*(When(pk=pk, then=value) for pk, value in cosines.items()), output_field=FloatField())
    literal = Q(content__icontains=query)
    matches = memories.filter(literal | Q(pk__in=cosines)).annotate(similarity=similarity)
    ranked = matches.annotate(rank=Case(When(literal, then=2.0), default=0.0) + Coalesce("similarity", 0.0))
    if not cosines:
        return RankedSearch(ranked, "Only the words were searched: there is no embedder's vector to compare.")
    limit_warning = f"Meaning is compared with the latest {MAX_COMPARED_MEMORIES:,}. Filter the list to reach others."
    return RankedSearch(ranked, limit_warning if latest[MAX_COMPARED_MEMORIES:].exists() else "")
