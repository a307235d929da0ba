"""A session's messages, paginated and grouped by turn for display."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from agents.admin.links import Links
from conversation.entries import Entry
from conversation.models import Message, Request, Session
from conversation.transcript import message_to_entry

MESSAGES_PER_PAGE = 100


@dataclass(frozen=True)
class Line:
    """A message with its decoded entry."""

    message: Message
    entry: Entry
    tool_name: str  # set only on a tool result


@dataclass(frozen=True)
class Turn:
    """The consecutive messages of one request, with the URL of its trace."""

    lines: list[Line]
    request: Request | None  # none if it was imported, copied by a fork or pruned
    url: str


@dataclass(frozen=True)
class TranscriptPage:
    """Up to `MESSAGES_PER_PAGE` messages, grouped by turn."""

    turns: list[Turn]
    previous_cursor: str  # empty on the first page


def build_lines(messages: Iterable[Message]) -> list[Line]:
    """Decode `messages`, and label each tool result with the name of its tool."""
    tool_names: dict[str, str] = {}
    result = []
    for message in messages:
        entry = message_to_entry(message)
        tool_names |= {call.id: call.name for call in entry.calls}
        result.append(Line(message, entry, tool_names.get(entry.result.call_id, "") if entry.result else ""))
    return result


def load_page(session: Session, until: int | None, links: Links) -> TranscriptPage:
    """Return the page that ends at the position `until`, or the latest page for None."""
    messages = session.messages.order_by("-position")
    fetched = list((messages if until is None else messages.filter(position__lte=until))[: MESSAGES_PER_PAGE + 1])
    page_lines = build_lines(reversed(fetched[:MESSAGES_PER_PAGE]))
    keys = {line.message.request_key for line in page_lines}
    page_requests = session.requests.filter(principal=session.principal_id, key__in=keys).defer(
        "packed_frames", "prompt"
    )
    requests = {request.key: request for request in page_requests}
    turns = [
        Turn(list(group), requests.get(key), links.get_detail_url(requests[key]) if key in requests else "")
        for key, group in groupby(page_lines, lambda line: line.message.request_key)
    ]
    return TranscriptPage(turns, str(fetched[-1].position) if len(fetched) > MESSAGES_PER_PAGE else "")
