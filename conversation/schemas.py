"""The JSON form of sessions and messages, and the field types that the other schemas share.

A schema is a TypedDict: mypy checks its builder, and the OpenAPI document is generated from it.
"""

from typing import Annotated, Any, NotRequired, TypedDict

from django.db.models import TextChoices
from msgspec import Meta

from conversation.models import Message, Origin, Role, Session
from conversation.transcript import message_to_entry

Timestamp = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
# An `ActivityFrame` as a dict. The struct is its definition, so the OpenAPI document refers to that.
FrameSchema = Annotated[dict[str, Any], Meta(extra_json_schema={"$ref": "#/components/schemas/ActivityFrame"})]


def describe_choices(choices: type[TextChoices]) -> Meta:
    """Return the annotation that lists the values of `choices` in a string field's JSON Schema."""
    return Meta(extra_json_schema={"enum": choices.values})


class SessionSchema(TypedDict):
    sessionId: str
    targetKey: str
    profileKey: str
    title: str
    origin: Annotated[str, describe_choices(Origin)]
    memory: bool
    forkedFrom: str | None
    lastActive: Timestamp


def session_to_dict(session: Session) -> SessionSchema:
    """Return `session` as routes and ops report it."""
    return {
        "sessionId": session.key,
        "targetKey": session.target_key,
        "profileKey": session.profile_key,
        "title": session.title,
        "origin": session.origin,
        "memory": session.uses_memory,
        "forkedFrom": session.forked_from or None,
        "lastActive": session.last_active.isoformat(),
    }


class ToolCallSchema(TypedDict):
    callId: str
    name: str
    arguments: Annotated[str, Meta(description="The JSON text that the model wrote.")]


class MessageSchema(TypedDict):
    role: Annotated[str, describe_choices(Role)]
    content: str
    requestId: str
    createdAt: Timestamp
    toolCalls: NotRequired[list[ToolCallSchema]]
    callId: NotRequired[str]


def message_to_dict(message: Message) -> MessageSchema:
    """Return `message` as the API reports it, with its tool calls or the id of the call that it answers."""
    fields: MessageSchema = {
        "role": message.role,
        "content": message.content,
        "requestId": message.request_key,
        "createdAt": message.created_at.isoformat(),
    }
    entry = message_to_entry(message)
    if calls := entry.calls:
        fields["toolCalls"] = [{"callId": call.id, "name": call.name, "arguments": call.arguments} for call in calls]
    if result := entry.result:
        fields["callId"] = result.call_id
    return fields
