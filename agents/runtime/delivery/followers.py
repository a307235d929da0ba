"""Keeps inboxes up with the requests that they follow. Frames that the relay loses are read from the log."""

from collections.abc import Sequence

from msgspec.structs import replace

from agents.core.periodic import PeriodicTask
from agents.runtime.delivery.inbox import Cursor, Inbox, Subscribers
from conversation import frames as frame_log
from conversation.db.connections import run_in_db
from conversation.entries import Usage
from conversation.frame_data import CancelledData, FrameUsage
from conversation.frames import ActivityFrame

POLL_SECONDS = 0.1  # without a channel layer, this is how late another process's frames come
CHECK_SECONDS = 1
READ_BATCH_SIZE = 100


class Followers:
    """The inboxes that follow each request."""

    def __init__(self, *, relayed: bool) -> None:
        self._live: dict[int, list[ActivityFrame]] = {}  # the stored frames of the turns that run in this process
        self.catching_up = PeriodicTask(self._catch_up, CHECK_SECONDS if relayed else POLL_SECONDS)
        self._inboxes = Subscribers[int]()
        self._behind: set[int] = set()

    def add_local_turn(self, request_id: int, stored_frames: list[ActivityFrame]) -> None:
        """Serve `request_id` from `stored_frames` instead of the log. Its turn keeps appending to that list."""
        self._live[request_id] = stored_frames

    def remove_local_turn(self, request_id: int) -> None:
        """Serve `request_id` from the log again."""
        del self._live[request_id]

    def follow(self, inbox: Inbox, request_id: int, accepted: ActivityFrame, after: int = -1) -> None:
        """Subscribe `inbox` to the request's frames whose `seq` exceeds `after`."""
        if request_id in inbox.cursors:
            return
        inbox.cursors[request_id] = Cursor(accepted, after)
        self._inboxes.add(request_id, inbox)
        self._offer(inbox, request_id, self._live.get(request_id) or [accepted])

    def replay(self, inbox: Inbox, request_id: int, accepted: ActivityFrame, after: int = -1) -> None:
        """Follow a request that may have frames in the log already."""
        self.follow(inbox, request_id, accepted, after)
        if request_id not in self._live:
            self.catching_up.wake()

    def drop(self, inbox: Inbox, request_id: int) -> None:
        """Unsubscribe `inbox` from the request."""
        inbox.cursors.pop(request_id, None)
        self._inboxes.discard(request_id, inbox)

    def deliver(self, request_id: int, frames: Sequence[ActivityFrame]) -> None:
        """Offer `frames` to every inbox that follows the request."""
        for inbox in self._inboxes[request_id]:
            self._offer(inbox, request_id, frames)

    def _offer(self, inbox: Inbox, request_id: int, frames: Sequence[ActivityFrame]) -> None:
        if not inbox.offer(request_id, frames):
            self._behind.add(request_id)
            if not inbox.is_congested():
                self.catching_up.wake()
        elif frames[-1].is_terminal:
            self.drop(inbox, request_id)
            inbox.on_request_ended()

    async def _catch_up(self) -> None:
        behind, self._behind = self._behind, set()
        for request_id in behind & self._live.keys():
            self.deliver(request_id, self._live[request_id])
        remote_ids = sorted(self._inboxes.by_key.keys() - self._live.keys())
        for start in range(0, len(remote_ids), READ_BATCH_SIZE):
            await self._read_from_log(remote_ids[start : start + READ_BATCH_SIZE])

    async def _read_from_log(self, request_ids: list[int]) -> None:
        cursors_by_request = {}
        for request_id in request_ids:
            if cursors := [
                inbox.cursors[request_id] for inbox in self._inboxes[request_id] if not inbox.is_congested()
            ]:
                cursors_by_request[request_id] = (cursors[0].accepted, min(cursor.after for cursor in cursors))
        frames_by_request = (
            await run_in_db(frame_log.read_frames_after, cursors_by_request) if cursors_by_request else {}
        )
        for request_id in cursors_by_request:
            if request_id not in frames_by_request:
                for inbox in self._inboxes[request_id]:
                    self._offer(inbox, request_id, [_build_deletion_frame(inbox.cursors[request_id])])
            elif frames_by_request[request_id]:
                self.deliver(request_id, frames_by_request[request_id])


def _build_deletion_frame(cursor: Cursor) -> ActivityFrame:
    """Ends a request whose session was deleted before this inbox had read the request's own end."""
    data = CancelledData(text="", usage=FrameUsage.from_usage(Usage()))
    return replace(cursor.accepted, seq=cursor.after + 1, kind=data.kind, phase=data.phase, data=data.to_dict())
