"""Routes that list, read, rename and delete the caller's sessions."""

from ninja import Field, Query, Router, Schema

from agents.services import controls
from agents.system.router import Title
from agents.web.api.auth import AuthenticatedRequest
from agents.web.api.paging import Paging, paginate_queryset
from agents.web.api.schemas import DeletedSession, Page
from agents.web.api.unknown_fields import StrictBody
from conversation import sessions, turns
from conversation.db.connections import run_in_db
from conversation.models import Origin
from conversation.schemas import MessageSchema, SessionSchema, message_to_dict, session_to_dict
from conversation.text import Key, Text

router = Router(tags=["sessions"])


class SessionFilter(Paging):
    """The query parameters of `GET /sessions`."""

    target_key: Key | None = Field(None, alias="targetKey")
    profile_key: Key | None = Field(None, alias="profileKey")
    origin: Origin | None = None
    q: Text = Field("", max_length=500)


class TurnPaging(Schema):
    """The query parameters of `GET /sessions/{session_id}/turns`."""

    cursor: int | None = Field(None, ge=0, lt=2**63)
    limit: int = Field(25, ge=1, le=1000)


class RenameSessionBody(StrictBody):
    """The body of `PATCH /sessions/{session_id}`."""

    title: Title


@router.get("/sessions")
async def list_sessions(request: AuthenticatedRequest, params: Query[SessionFilter]) -> Page[SessionSchema]:
    """List the caller's sessions, most recent first. With `q`, list only those that contain its words."""
    queryset = sessions.list_recent_sessions(
        request.auth, target_key=params.target_key, profile_key=params.profile_key, origin=params.origin
    )
    return await run_in_db(paginate_queryset, sessions.search_sessions(queryset, params.q), params, session_to_dict)


@router.get("/sessions/{path:session_id}/messages")
async def list_messages(request: AuthenticatedRequest, session_id: str, paging: Query[Paging]) -> Page[MessageSchema]:
    """List the messages of a session, oldest first."""
    session = await run_in_db(sessions.get_session, request.auth, session_id)
    return await run_in_db(
        paginate_queryset, session.messages.order_by("position"), paging, message_to_dict, "content", "details"
    )


@router.get("/sessions/{path:session_id}/turns")
async def list_turns(
    request: AuthenticatedRequest,
    session_id: str,
    paging: Query[TurnPaging],
) -> turns.TurnPage:
    """List the turns of a session, newest first."""
    return await run_in_db(
        lambda: turns.get_turn_page(sessions.get_session(request.auth, session_id), paging.cursor, paging.limit)
    )


@router.get("/sessions/{path:session_id}")
async def get_session(request: AuthenticatedRequest, session_id: str) -> SessionSchema:
    """Return one of the caller's sessions."""
    return session_to_dict(await run_in_db(sessions.get_session, request.auth, session_id))


@router.patch("/sessions/{path:session_id}")
async def rename_session(request: AuthenticatedRequest, session_id: str, body: RenameSessionBody) -> SessionSchema:
    """Set the title of a session."""
    return session_to_dict(await controls.rename_session(request.auth, session_id, body.title))


@router.delete("/sessions/{path:session_id}")
async def delete_session(request: AuthenticatedRequest, session_id: str) -> DeletedSession:
    """Delete a session and its messages."""
    await controls.delete_session(request.auth, session_id)
    return {"ok": True, "sessionId": session_id}
