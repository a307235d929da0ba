"""Routes for memories, plans and the memory access log."""

from typing import Annotated

from ninja import Field, Query, Router
from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from agents.core.threads import run_sync
from agents.remembering import saving, user_memories
from agents.remembering.readers import reader_for
from agents.web.api.auth import AuthenticatedRequest
from agents.web.api.paging import OffsetPaging, Paging, build_single_page, paginate_list, paginate_queryset
from agents.web.api.schemas import ForgottenMemories, MemoryDetail, Page
from agents.web.api.unknown_fields import StrictBody
from conversation.db.connections import run_in_db
from conversation.text import Key, Text
from conversation.tracing import generate_id
from memory import embedding, revising, search
from memory.models import Kind, PlanStatus
from memory.schemas import (
    AccessRecordSchema,
    MemorySchema,
    PlanSchema,
    access_record_to_dict,
    memory_to_dict,
    plan_to_dict,
)
from memory.scopes import Scope

MAX_BULK_ITEMS = 10_000

# Calls that may block on the embedder or a lock use `run_sync`, so that they do not occupy a database thread.
router = Router(tags=["memory"])


class BulkSaveBody(StrictBody):
    """The body of `POST /memories/bulk`."""

    items: list[saving.NewMemory] = Field(max_length=MAX_BULK_ITEMS)


class SearchBody(StrictBody):
    """The body of `POST /memories/search`."""

    model_config = ConfigDict(alias_generator=to_camel)

    target: Key
    query: str
    scope: Scope | None = None
    session_id: Key | None = None
    profile_key: Key | None = None
    trace_id: Key = Field(default_factory=generate_id)
    limit: int = 10


class EditMemoryBody(StrictBody):
    """The body of `PATCH /memories/{memory_id}`."""

    content: str


class MemoryFilter(Paging):
    """The query parameters of `GET /memories`."""

    target: Key | None = None
    kind: Kind | None = None
    session_id: Key | None = Field(None, alias="sessionId")
    external_id: Key | None = Field(None, alias="externalId")
    shared: bool = False
    ids: Annotated[str, Field(pattern=r"^([0-9]{1,18}(,[0-9]{1,18}){0,249})?$")] | None = None
    q: Text = ""


class PlanFilter(Paging):
    """The query parameters of `GET /plans`."""

    target: Key | None = None
    status: PlanStatus | None = None


class AccessLogFilter(Paging):
    """The query parameters of `GET /access-log`."""

    trace_id: Key | None = Field(None, alias="traceId")


def _drop_empty_values(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


@router.post("/memories")
async def save_memory(request: AuthenticatedRequest, body: saving.NewMemory) -> MemorySchema:
    """Save one memory."""
    return memory_to_dict(await run_sync(saving.save, request.auth, body))


@router.post("/memories/bulk")
async def save_memories(request: AuthenticatedRequest, body: BulkSaveBody) -> Page[MemorySchema]:
    """Save several memories in one request."""
    return build_single_page(map(memory_to_dict, await run_sync(saving.save_all, request.auth, body.items)))


@router.post("/memories/search")
async def search_memories(request: AuthenticatedRequest, body: SearchBody) -> Page[search.HitSchema]:
    """Return the best matches for `query` among the memories that the actor `target` can read for the caller."""

    def run_search() -> list[search.Hit]:
        reader = reader_for(request.auth, **body.model_dump(exclude={"query", "limit"}))
        return search.search(reader, body.query, body.limit)

    return build_single_page(hit.to_dict() for hit in await run_sync(run_search))


@router.get("/memories")
async def list_memories(
    request: AuthenticatedRequest, params: Query[MemoryFilter]
) -> Page[MemorySchema] | Page[search.HitSchema]:
    """List memories, newest first. With `q`, list the best matches, each with its `score`."""
    if params.ids is not None:
        ids = [int(pk) for pk in params.ids.split(",") if pk]
        return build_single_page(
            map(memory_to_dict, await run_in_db(user_memories.load_readable_memories, request.auth, ids))
        )
    selection = user_memories.MemoryFilter(
        params.target, params.kind, params.session_id, params.external_id, params.shared
    )
    if params.q.strip():
        hits = await run_sync(user_memories.search_memories, request.auth, params.q, selection, params.limit)
        return build_single_page(hit.to_dict() for hit in hits)
    memories = await run_in_db(user_memories.list_memories, request.auth, selection)
    return await run_in_db(paginate_queryset, memories.order_by("-id"), params, memory_to_dict, "content")


@router.get("/memories/progress", operation_id="embedding_progress")
async def get_embedding_progress(request: AuthenticatedRequest) -> embedding.EmbeddingProgress:
    """Return the progress of embedding the caller's memories."""
    return (await run_in_db(embedding.progress, request.auth.pk)).to_dict()


@router.get("/memories/{int:memory_id}")
async def get_memory(request: AuthenticatedRequest, memory_id: int) -> MemoryDetail:
    """Return a memory, and whether it has been embedded."""
    memory = await run_in_db(user_memories.get_memory, request.auth, memory_id, "read")
    return {**memory_to_dict(memory), "embedded": await run_in_db(embedding.is_embedded, memory)}


@router.get("/memories/{int:memory_id}/history", operation_id="memory_history")
async def list_memory_versions(
    request: AuthenticatedRequest, memory_id: int, paging: Query[OffsetPaging]
) -> Page[MemorySchema]:
    """List the versions of a memory."""
    versions = await run_in_db(user_memories.list_versions, request.auth, memory_id)
    return paginate_list([memory_to_dict(version) for version in versions], paging)


@router.patch("/memories/{int:memory_id}")
async def edit_memory(request: AuthenticatedRequest, memory_id: int, body: EditMemoryBody) -> MemorySchema:
    """Replace the content of a memory. The previous content stays in its history."""
    memory = await run_in_db(user_memories.get_writable_memory, request.auth, memory_id, "edit")
    return memory_to_dict(await run_sync(revising.edit, memory, body.content))


@router.delete("/memories/{int:memory_id}")
async def forget_memory(request: AuthenticatedRequest, memory_id: int) -> ForgottenMemories:
    """Forget a memory, and return the ids of all memories that were forgotten as a result."""
    memory = await run_in_db(user_memories.get_writable_memory, request.auth, memory_id, "forget")
    return {"ok": True, "forgotten": await run_sync(revising.forget, memory)}


@router.get("/plans")
async def list_plans(request: AuthenticatedRequest, params: Query[PlanFilter]) -> Page[PlanSchema]:
    """List the caller's plans, newest first."""
    plans = request.auth.plans.filter(**_drop_empty_values(mount=params.target, status=params.status))
    return await run_in_db(paginate_queryset, plans.order_by("-id"), params, plan_to_dict)


@router.get("/access-log", operation_id="access_log")
async def list_access_records(
    request: AuthenticatedRequest, params: Query[AccessLogFilter]
) -> Page[AccessRecordSchema]:
    """List the caller's memory access records, newest first."""
    records = request.auth.access_records.filter(**_drop_empty_values(trace_id=params.trace_id)).select_related(
        "principal__user"
    )
    return await run_in_db(paginate_queryset, records.order_by("-id"), params, access_record_to_dict)
