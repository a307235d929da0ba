"""Which inbox in this process follows which request: its own, those of sessions it watches, and those that name it."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from django.utils import timezone

from agents.core.periodic import PeriodicTask
from agents.runtime.delivery import discovery
from agents.runtime.delivery.followers import CHECK_SECONDS, Followers
from agents.runtime.delivery.inbox import Inbox, Subscribers
from agents.runtime.delivery.relay import Relay, RelayMessage
from conversation.db.connections import run_in_db
from conversation.frames import ActivityFrame, build_accepted_frame
from conversation.models import OPEN_STATUSES, Request

ADMISSION_MARGIN = timedelta(seconds=15)  # covers an admission's duration and the servers' clock skew


class Hub:
    """Routes frames to this process's inboxes and to the relay."""

    def __init__(self) -> None:
        self.relay = Relay(self._receive)
        self.followers = Followers(relayed=self.relay.is_configured)
        self._watchers = Subscribers[int]()
        self._list_watchers = Subscribers[int]()
        self._by_mount = Subscribers[str]()
        self._discovering = PeriodicTask(self._discover_requests, CHECK_SECONDS)
        self._discovered_at = timezone.now()

    async def run(self) -> None:
        """Run the relay, catch-up and discovery loops."""
        await asyncio.gather(self.relay.run(), self.followers.catching_up.run(), self._discovering.run())

    def add_inbox(self, inbox: Inbox) -> None:
        """Make `inbox` addressable by its mount."""
        self._by_mount.add(inbox.mount, inbox)

    def remove_inbox(self, inbox: Inbox) -> None:
        """Remove all subscriptions of `inbox`."""
        self._by_mount.discard(inbox.mount, inbox)
        self._list_watchers.discard(inbox.principal_id, inbox)
        for session_id in inbox.watches:
            self._watchers.discard(session_id, inbox)
        for request_id in list(inbox.cursors):
            self.followers.drop(inbox, request_id)

    def follow_request(self, inbox: Inbox, request: Request) -> None:
        """Follow a request that this inbox caused."""
        if watch := inbox.watches.get(request.session_id):
            if watch.has_seen(request.pk) and request.status in OPEN_STATUSES:
                return
            watch.above.add(request.pk)
        self.followers.replay(inbox, request.pk, build_accepted_frame(request))

    def watch_session(self, inbox: Inbox, start: discovery.WatchStart, after: Mapping[str, int]) -> None:
        """Subscribe `inbox` to a session, and replay the requests in `start`."""
        inbox.watches[start.session_id] = start.watch
        self._watchers.add(start.session_id, inbox)
        for request in start.replayed:
            if request.key in after:
                self.followers.drop(inbox, request.pk)
            self.followers.replay(inbox, request.pk, build_accepted_frame(request), after.get(request.key, -1))
        self._discovering.wake()

    def unwatch_session(self, inbox: Inbox, session_id: int, session_key: str) -> None:
        """Unsubscribe `inbox` from a session and its requests."""
        inbox.watches.pop(session_id, None)
        self._watchers.discard(session_id, inbox)
        for request_id, cursor in list(inbox.cursors.items()):
            if cursor.accepted.session_id == session_key:
                self.followers.drop(inbox, request_id)

    def watch_session_list(self, inbox: Inbox) -> None:
        """Subscribe `inbox` to changes in its principal's session list."""
        self._list_watchers.add(inbox.principal_id, inbox)

    def publish(self, request: Request, frames: list[ActivityFrame]) -> None:
        """Deliver committed `frames` locally, and relay them to other processes."""
        self._send(RelayMessage(request.principal_id, request.session_id, request.pk, request.activity_to, frames))

    def notify_sessions_changed(self, principal_id: int) -> None:
        """Notify the principal's session list watchers in every process."""
        self._send(RelayMessage(principal_id))

    def _send(self, message: RelayMessage) -> None:
        self._receive(message)
        self.relay.send(message)

    def _receive(self, message: RelayMessage) -> None:
        if not message.frames or message.frames[0].seq == 0:
            for inbox in self._list_watchers[message.principal_id]:
                inbox.on_sessions_changed()
        if message.frames:
            if message.frames[0].seq == 0:
                self._announce_request(message.session_id, message.request_id, message.activity_to, message.frames[0])
            self.followers.deliver(message.request_id, message.frames)

    def _announce_request(
        self, session_id: int, request_id: int, activity_to: list[str], accepted: ActivityFrame
    ) -> None:
        for inbox in self._find_new_watchers(session_id, request_id):
            inbox.watches[session_id].above.add(request_id)
            self.followers.follow(inbox, request_id, accepted)
        for inbox in self._find_new_addressees(activity_to, request_id):
            inbox.addressed.add(request_id)
            if session_id not in inbox.watches:
                self.followers.follow(inbox, request_id, accepted)

    def _find_new_watchers(self, session_id: int, request_id: int) -> list[Inbox]:
        watchers = self._watchers[session_id]
        return [inbox for inbox in watchers if not (inbox.is_full or inbox.watches[session_id].has_seen(request_id))]

    def _find_new_addressees(self, mounts: list[str], request_id: int) -> list[Inbox]:
        named = (inbox for mount in mounts for inbox in self._by_mount[mount])
        return [inbox for inbox in named if not (inbox.is_full or request_id in inbox.addressed)]

    async def _discover_requests(self) -> None:
        """Look in the log for requests whose announcement never came."""
        started_at = timezone.now()
        floors = {
            session_id: min(inbox_floors)
            for session_id, inboxes in self._watchers.by_key.items()
            if (inbox_floors := [inbox.watches[session_id].floor for inbox in inboxes if not inbox.is_full])
        }
        watched = await run_in_db(discovery.find_requests_above_floors, floors) if floors else {}
        unseen_ids = {
            pk for session_id, pks in watched.items() for pk in pks if self._find_new_watchers(session_id, pk)
        }
        if self._by_mount.by_key:
            addressed = await run_in_db(discovery.find_addressed_requests, self._discovered_at - ADMISSION_MARGIN)
            unseen_ids.update(pk for pk, mounts in addressed if self._find_new_addressees(mounts, pk))
        for request in await run_in_db(discovery.load_requests, unseen_ids) if unseen_ids else []:
            self._announce_request(request.session_id, request.pk, request.activity_to, build_accepted_frame(request))
        for session_id, request_ids in watched.items():
            for watch in (inbox.watches[session_id] for inbox in self._watchers[session_id]):
                if watch.floor >= floors[session_id]:
                    watch.raise_floor(request_ids)
        if unseen_ids:
            self.followers.catching_up.wake()
            self._discovering.wake()  # a long replay comes in pages
        self._discovered_at = started_at
