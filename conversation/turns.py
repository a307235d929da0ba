"""Pagination of a session by whole turns, newest first, for the chat page."""

from itertools import groupby
from typing import TypedDict

from django.db.models import QuerySet

from conversation import frames
from conversation.models import OPEN_STATUSES, OPENING_ROLES, Message, Request, Role, Session
from conversation.schemas import FrameSchema
from conversation.text import BYTES_PER_TOKEN, PAGE_BYTES


class TurnSchema(TypedDict):
    requestId: str
    prompt: str
    text: str
    feedback: int
    frames: list[FrameSchema]


class TurnPage(TypedDict):
    items: list[TurnSchema]
    next: str | None
    open: list[str]
    latest: str | None


def get_turn_page(session: Session, before: int | None, limit: int) -> TurnPage:
    """Return up to `limit` ended turns before the position `before`, and the request ids that `$watch` resumes from."""
    requests = session.requests.defer("packed_frames")
    open_keys = list(requests.filter(status__in=OPEN_STATUSES).order_by("id").values_list("key", flat=True))
    messages = session.messages.exclude(request_key__in=open_keys)
    if before is not None:
        messages = messages.filter(position__lt=before)
    start = _find_page_start(messages.filter(role__in=OPENING_ROLES).order_by("-position"), limit)
    turns = {
        key: list(group)
        for key, group in groupby(
            messages.filter(position__gte=start).order_by("position"), lambda message: message.request_key
        )
    }
    requests_by_key = {
        request.key: request for request in requests.filter(principal=session.principal_id, key__in=turns)
    }
    # A request admitted since `open_keys` was read belongs to the watch, not to this page.
    open_keys += [key for key, request in requests_by_key.items() if request.status in OPEN_STATUSES]
    frames_by_request = frames.read_frames_by_request(list(requests_by_key.values()))
    items = [
        _build_turn(key, turn_messages, requests_by_key.get(key), frames_by_request)
        for key, turn_messages in reversed(turns.items())
        if key not in open_keys
    ]
    has_more = messages.filter(position__lt=start).exists()
    return {
        "items": items,
        "next": str(start) if has_more else None,
        "open": open_keys,
        "latest": next((item["requestId"] for item in items if item["frames"]), None),
    }


def _find_page_start(opening_messages: QuerySet[Message], limit: int) -> int:
    """Return the position of the oldest turn within `limit` and `PAGE_BYTES`, or 0 if all turns fit."""
    # An approval's turn has two notes, so twice the limit always reaches the start of the oldest turn.
    starts: list[int] = list(dict(opening_messages.values_list("request_key", "position")[: 2 * limit + 1]).values())
    page_starts = [start for start in starts[:limit] if (starts[0] - start) * BYTES_PER_TOKEN <= PAGE_BYTES]
    return page_starts[-1] if len(page_starts) < len(starts) else 0


def _build_turn(
    key: str, messages: list[Message], request: Request | None, frames_by_request: dict[int, list[frames.ActivityFrame]]
) -> TurnSchema:
    turn_frames = frames_by_request.get(request.pk, []) if request else []
    replies = (message.content for message in messages if message.role == Role.ASSISTANT and message.content)
    return {
        "requestId": key,
        "prompt": "\n\n".join(message.content for message in messages if message.role == Role.USER),
        "text": frames.get_reply_text(turn_frames) if turn_frames else "\n\n".join(replies),
        "feedback": request.feedback if request else 0,
        "frames": [frame.to_dict() for frame in turn_frames if frame.phase != "token"],
    }
