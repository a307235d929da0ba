"""Routes that send prompts, invoke ops, and read or cancel a request."""

from contextlib import aclosing
from typing import Annotated, Any

import msgspec
from asgiref.sync import sync_to_async
from django.db import close_old_connections
from django.http import HttpRequest, HttpResponseBase, JsonResponse
from ninja import Field, Header, Query, Router, Schema

from agents.core.actor import Context, PromptOptions
from agents.core.prompts import Prompt, PromptResult
from agents.core.time_zones import TimeZoneName
from agents.dispatch.dispatcher import InvokeResult, dispatch_op, invoke_op
from agents.runtime.lifecycle import get_runtime
from agents.services import controls
from agents.services.streaming import follow_batches
from agents.web.api.auth import AuthenticatedRequest
from agents.web.api.document import ResponseSpec
from agents.web.api.schemas import CancelledRequest, Page
from agents.web.api.streams import Chunks, build_event_stream_response
from agents.web.api.unknown_fields import StrictBody
from conversation import frames
from conversation.db.connections import run_in_db
from conversation.frames import Seq
from conversation.models import Request
from conversation.schemas import FrameSchema
from conversation.sessions import get_request
from conversation.text import Key

router = Router(tags=["requests"])

FRAME_STREAM = ResponseSpec(frames.ActivityFrame, media_type="text/event-stream")
PromptResponse = Annotated[
    HttpResponseBase, ResponseSpec(PromptResult), ResponseSpec(PromptResult, status=202), FRAME_STREAM
]


class PromptBody(Prompt):
    """The body of `POST /prompt`."""

    target: Key
    time_zone: TimeZoneName | None = Field(
        None, description="The user's IANA time zone, such as `Europe/Berlin`. The default is the site's."
    )


class InvokeBody(StrictBody):
    """The body of `POST /invoke`."""

    target: Key
    op: Key
    payload: dict[str, Any] = {}


class AfterQuery(Schema):
    """The query parameter that skips the frames whose `seq` is at most `after`."""

    after: Seq = -1


class FramePaging(AfterQuery):
    """The query parameters of `GET /requests/{request_id}/frames`. `cursor` overrides `after`."""

    cursor: Seq | None = None
    limit: int = Field(1000, ge=1, le=1000)


class ResumeHeaders(Schema):
    """The header that an EventSource sends when it reconnects. It overrides `after`."""

    seq: Seq | None = Field(None, alias="Last-Event-ID")


async def release_db_connection(request: HttpRequest) -> None:
    """Release any database connection that the site's middleware opened.

    Otherwise the connection would be held until the response ends.
    """
    if not getattr(request, "skipped_middleware", False):
        await sync_to_async(close_old_connections)()


@router.post("/prompt", operation_id="prompt")
async def send_prompt(request: AuthenticatedRequest, body: PromptBody) -> PromptResponse:
    """Send a prompt to an actor.

    Responds with 202 immediately, with 200 after the turn if `blocking` is set, or with a stream of frames if `Accept`
    is exactly `text/event-stream`.
    """
    is_streaming = request.headers.get("Accept") == "text/event-stream"
    if is_streaming or body.blocking:
        await release_db_connection(request)
    admitted_requests: list[Request] = []
    payload = {**dict(body), "blocking": body.blocking and not is_streaming}
    result = await dispatch_op(
        Context(request.auth, prompt_options=PromptOptions(on_admitted=admitted_requests.append)),
        body.target,
        "$prompt",
        payload,
    )
    if is_streaming and admitted_requests:
        return build_event_stream_response(request, _encode_frame_events(admitted_requests[0], -1))
    return JsonResponse(result, status=200 if body.blocking else 202)


@router.post("/invoke", operation_id="invoke")
async def call_op(request: AuthenticatedRequest, body: InvokeBody) -> InvokeResult:
    """Call an op of an actor and return its result."""
    await release_db_connection(request)
    return await invoke_op(Context(request.auth), body.target, body.op, body.payload)


@router.get("/requests/{path:request_id}/frames")
async def list_frames(
    request: AuthenticatedRequest,
    request_id: str,
    params: Query[FramePaging],
) -> Page[FrameSchema]:
    """List the frames of a request, in order of `seq`."""
    after_seq = params.after if params.cursor is None else params.cursor
    all_frames = await run_in_db(lambda: frames.read_frames(get_request(request.auth, request_id), after_seq))
    page_frames = all_frames[: params.limit]
    return {
        "items": msgspec.to_builtins(page_frames),
        "next": str(page_frames[-1].seq) if len(all_frames) > params.limit else None,
    }


@router.get("/requests/{path:request_id}/stream")
async def stream_frames(
    request: AuthenticatedRequest,
    request_id: str,
    params: Query[AfterQuery],
    headers: Header[ResumeHeaders],
) -> Annotated[HttpResponseBase, FRAME_STREAM]:
    """Stream the frames of a request as server-sent events, one frame per event, up to the terminal frame."""
    runtime = get_runtime()
    running_request = runtime and runtime.runner.requests.get((request.auth.pk, request_id))
    stored_request = running_request or await run_in_db(get_request, request.auth, request_id)
    await release_db_connection(request)
    return build_event_stream_response(
        request, _encode_frame_events(stored_request, params.after if headers.seq is None else headers.seq)
    )


@router.post("/requests/{path:request_id}/cancel", operation_id="cancel")
async def cancel_request(request: AuthenticatedRequest, request_id: str) -> CancelledRequest:
    """Cancel a waiting or running request."""
    await controls.cancel_request(request.auth, request_id)
    return {"ok": True, "requestId": request_id}


async def _encode_frame_events(request: Request, after: int) -> Chunks:
    """Yield the frames of `request` after seq `after` as server-sent events, or a keep-alive comment when idle."""
    async with aclosing(follow_batches(request, after)) as batches:
        async for batch in batches:
            events = (b"id: %d\ndata: %s\n\n" % (frame.seq, msgspec.json.encode(frame)) for frame in batch)
            yield b"".join(events) or b": keep-alive\n\n"
