"""Finding, in the log, the requests that an inbox should follow."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from django.db.models import Max, Q, QuerySet

from agents.runtime.delivery.inbox import Watch
from conversation.db.connections import execute_sql
from conversation.models import OPEN_STATUSES, Principal, Request
from conversation.sessions import get_session

DISCOVERY_BATCH_SIZE = 200


class WatchStart(NamedTuple):
    """The initial state of a session watch."""

    session_id: int
    watch: Watch
    replayed: list[Request]  # the named ones, and the open ones up to the floor; the rest are discovered


def _query_requests() -> QuerySet[Request]:
    return Request.objects.select_related("session").defer("packed_frames", "options").order_by("id")


def load_watch_start(principal: Principal, session_key: str, after: Mapping[str, int] | None) -> WatchStart:
    """Load the watch's floor and the requests to replay. `after` maps request keys to sequence numbers."""
    session = get_session(principal, session_key)
    # Read before the rest, so that a request admitted in between is above the floor.
    floor = session.requests.aggregate(last=Max("id", default=0))["last"] if after is None else 0
    cursors = after or {}
    requests = list(
        _query_requests().filter(Q(key__in=cursors) | Q(status__in=OPEN_STATUSES), principal=principal, session=session)
    )
    # From the oldest: a client can hear of its own request before it hears of an earlier one from another process.
    floor = min((request.pk for request in requests if request.key in cursors), default=floor)
    replayed = [request for request in requests if request.pk <= floor or request.key in cursors]
    return WatchStart(session.pk, Watch(floor, {request.pk for request in replayed if request.pk > floor}), replayed)


# A session's requests are admitted under its row lock, so their ids become visible in order.
_ABOVE_FLOORS = f"""
    SELECT * FROM (
        SELECT watch.session_id, ARRAY(
            SELECT id FROM matrix_conversation_request
            WHERE session_id = watch.session_id AND id > watch.floor ORDER BY id LIMIT {DISCOVERY_BATCH_SIZE}
        ) AS ids
        FROM unnest(%s::bigint[], %s::bigint[]) AS watch (session_id, floor) OFFSET 0
    ) AS found WHERE ids <> '{{}}'
"""


def find_requests_above_floors(floors: Mapping[int, int]) -> dict[int, list[int]]:
    """Return the ids of each session's next requests after its floor, omitting sessions that have none."""
    return dict(execute_sql(_ABOVE_FLOORS, [list(floors), list(floors.values())]))


def find_addressed_requests(since: datetime) -> list[tuple[int, list[str]]]:
    """Return the id and `activity_to` of each addressed request created after `since`."""
    return list(Request.objects.filter(created_at__gt=since).exclude(activity_to=[]).values_list("id", "activity_to"))


def load_requests(request_ids: Collection[int]) -> list[Request]:
    """Load the requests in id order, without their frames."""
    return list(_query_requests().filter(pk__in=request_ids))
