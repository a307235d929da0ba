"""The JSON form of memories, plans and access records."""

from typing import Annotated, TypedDict

from conversation.schemas import Timestamp, describe_choices
from memory.models import AccessRecord, Author, Kind, Level, Memory, Plan, PlanStatus, State


class MemorySchema(TypedDict):
    """A stored episode or fact."""

    id: int
    content: str
    kind: Annotated[str, describe_choices(Kind)]
    author: Annotated[str, describe_choices(Author)]
    level: Annotated[str, describe_choices(Level)]
    target: str
    profileKey: str
    sessionId: str | None
    requestId: str | None
    shared: bool
    externalId: str | None
    sourceUrl: str | None
    state: Annotated[str, describe_choices(State)]
    supersededBy: int | None
    correctedBy: int | None
    createdAt: Timestamp
    editedAt: Timestamp | None


def memory_to_dict(memory: Memory) -> MemorySchema:
    """Return `memory` as routes and ops report it."""
    return {
        "id": memory.pk,
        "content": memory.content,
        "kind": memory.kind,
        "author": memory.author,
        "level": memory.level,
        "target": memory.mount,
        "profileKey": memory.profile_key,
        "sessionId": memory.session_key if memory.session_id else None,
        "requestId": memory.request_key or None,
        "shared": memory.principal_id is None,
        "externalId": memory.external_id or None,
        "sourceUrl": memory.source_url or None,
        "state": memory.state,
        "supersededBy": memory.superseded_by_id,
        "correctedBy": memory.corrected_by_id,
        "createdAt": memory.created_at.isoformat(),
        "editedAt": memory.edited_at.isoformat() if memory.edited_at else None,
    }


class StepSchema(TypedDict):
    """One step of a plan."""

    text: str
    done: bool


class PlanSchema(TypedDict):
    """A titled list of steps that persists across sessions."""

    id: int
    target: str
    title: str
    steps: list[StepSchema]
    status: Annotated[str, describe_choices(PlanStatus)]
    createdAt: Timestamp
    updatedAt: Timestamp


def plan_to_dict(plan: Plan) -> PlanSchema:
    """Return `plan` as routes and ops report it."""
    return {
        "id": plan.pk,
        "target": plan.mount,
        "title": plan.title,
        "steps": plan.steps,
        "status": plan.status,
        "createdAt": plan.created_at.isoformat(),
        "updatedAt": plan.updated_at.isoformat(),
    }


class AccessRecordSchema(TypedDict):
    """One entry of the access log."""

    id: int
    by: str | None
    actor: str
    action: str
    scope: str
    memoryIds: list[int]
    traceId: str
    refused: bool
    detail: str
    createdAt: Timestamp


def access_record_to_dict(record: AccessRecord) -> AccessRecordSchema:
    """Return `record` as the access log reports it."""
    return {
        "id": record.pk,
        "by": record.principal.user.get_username() if record.principal else None,
        "actor": record.actor,
        "action": record.action,
        "scope": record.scope,
        "memoryIds": record.memory_ids,
        "traceId": record.trace_id,
        "refused": record.refused,
        "detail": record.detail,
        "createdAt": record.created_at.isoformat(),
    }
