"""Which turns this process runs: those it admits, those that wait, and those that a dead process left."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from agents.core.actor import current_context
from agents.core.conf import AgentSettings
from agents.core.periodic import PeriodicTask
from agents.core.shutdown import WorkTracker
from agents.core.threads import spawn_task
from agents.policy.budgets import Meter
from agents.runtime.delivery.actors import deliver_to_actors
from agents.runtime.delivery.hub import Hub
from agents.runtime.heartbeat import Heartbeat
from agents.runtime.meters import load_parent_meter
from agents.runtime.writer import Writer
from agents.turns.config import TurnConfig, load_turn_config
from agents.turns.frame_buffer import FrameBuffer
from agents.turns.loop import Turn
from conversation import frames, mailbox
from conversation.admission import Admit
from conversation.db.connections import run_in_db
from conversation.errors import Unavailable
from conversation.frames import ActivityFrame, build_accepted_frame
from conversation.models import Request, Status

SWEEP_SECONDS = 1
LAST_WRITE_SECONDS = 5


def _admit_and_load(request: Request, admit: Admit) -> tuple[Request, bool, TurnConfig | None]:
    """Admit the request. If its turn starts immediately, load its TurnConfig in the same database call."""
    request, created = admit(request)
    if created and request.status == Status.RUNNING:
        with suppress(Exception):  # the turn then meets the same fault itself, and reports it
            return request, created, load_turn_config(request)
    return request, created, None


class Runner:
    """Admits, claims and runs turns."""

    def __init__(self, heartbeat: Heartbeat, writer: Writer, hub: Hub, *, own_turns_only: bool) -> None:
        self.turns: dict[int, Turn] = {}
        self.requests: dict[tuple[int, str], Request] = {}  # of those turns, by principal and key
        self.work = WorkTracker()
        self.sweep = PeriodicTask(self._sweep, SWEEP_SECONDS)
        self._id = heartbeat.runner_id
        self._heartbeat, self._writer, self._hub = heartbeat, writer, hub
        self._only_sessions: set[int] | None = set() if own_turns_only else None
        self._admitting: list[tuple[int, str]] = []
        self._has_waiting_requests = False

    async def run(self) -> None:
        """Poll for actionable and lost requests until cancelled."""
        await asyncio.gather(self.sweep.run(), PeriodicTask(self._mark_lost_turns, SWEEP_SECONDS).run())

    def restrict_to_sessions(self, session_ids: set[int]) -> None:
        """Claim requests only in `session_ids`. The set is not copied: the caller and `admit` both add to it."""
        self._only_sessions = session_ids

    @property
    def free_slot_count(self) -> int:
        """How many more turns this process may start."""
        return 0 if self.work.is_draining else AgentSettings.load().turns_per_server - len(self.turns)

    async def admit_request(self, request: Request, admit: Admit) -> Request:
        """Admit `request`, and start its turn unless it is queued. Raise Unavailable if full or draining."""
        finishing = self.work.is_draining and current_context.get(None) is not None  # an op within its grace period
        if not (request.ancestors or finishing) and self.free_slot_count <= len(self._admitting):
            state = "stopping" if self.work.is_draining else "full"
            raise Unavailable(f"This server is {state}. Try again shortly.")
        request.runner = self._id if self._heartbeat.is_alive else None
        # A caller who leaves between the commit and the launch must not strand the turn.
        return await asyncio.shield(self.work.track(spawn_task(self._admit(request, admit), detached=True)))

    async def _admit(self, request: Request, admit: Admit) -> Request:
        identity = (request.principal_id, request.key)
        self._admitting.append(identity)
        try:
            request, created, turn_config = await run_in_db(_admit_and_load, request, admit)
            starts = created and request.status == Status.RUNNING
            parent_meter = await load_parent_meter(request, self.turns) if starts else None
        finally:
            self._admitting.remove(identity)
        if self._only_sessions is not None:
            self._only_sessions.add(request.session_id)
        if created:
            accepted = [build_accepted_frame(request)]
            if starts:
                self._start_turn(request, accepted, parent_meter=parent_meter, turn_config=turn_config)
            self._hub.publish(request, accepted)
        return request

    def _start_turn(
        self,
        request: Request,
        stored: Sequence[ActivityFrame],
        *,
        after: int = -1,
        parent_meter: Meter | None = None,
        turn_config: TurnConfig | None = None,
    ) -> Turn:
        frame_buffer = FrameBuffer(request, stored, self._writer.schedule)
        turn = self.turns[request.pk] = Turn(frame_buffer, parent_meter, turn_config)
        self.requests[request.principal_id, request.key] = request
        self._hub.followers.add_local_turn(request.pk, frame_buffer.stored_frames)
        self.work.track(spawn_task(self._run(turn), detached=True))
        for delivery in deliver_to_actors(self._hub.followers, request, after):
            self.work.track(spawn_task(delivery, detached=True))
        return turn

    async def _run(self, turn: Turn) -> None:
        try:
            await turn.run()
        finally:
            del self.turns[turn.request.pk]
            self._hub.followers.remove_local_turn(turn.request.pk)
            self.requests.pop((turn.request.principal_id, turn.request.key), None)
            if self._has_waiting_requests or turn.frame_buffer.ownership_lost.done():
                self.sweep.wake()
        await turn.run_finish_hooks()

    async def _sweep(self) -> None:
        if not self._heartbeat.is_alive:
            return
        actionable = await run_in_db(mailbox.find_actionable_requests, self._id, list(self.turns))
        if self._only_sessions is not None:
            actionable = [request for request in actionable if request.session_id in self._only_sessions]
        waiting = [request.id for request in actionable if request.runner is None and not request.cancelled]
        self._has_waiting_requests = bool(waiting)
        for request in actionable:
            await self._reconcile_request(request)
        if waiting:
            for claimed in await run_in_db(mailbox.claim_requests, self._id, waiting, self.free_slot_count):
                self._start_turn(
                    claimed, [build_accepted_frame(claimed)], parent_meter=await load_parent_meter(claimed, self.turns)
                )

    async def _mark_lost_turns(self) -> None:
        if frame_buffers := {pk: turn.frame_buffer for pk, turn in self.turns.items()}:
            for request_id in await run_in_db(mailbox.find_lost_requests, self._id, frame_buffers):
                frame_buffers[request_id].mark_ownership_lost()

    async def _reconcile_request(self, actionable: mailbox.OpenRequest) -> None:
        """Stop our own turn if it is cancelled, and end a request that nobody is going to run."""
        if turn := self.turns.get(actionable.id):
            if actionable.cancelled:
                turn.stop("cancelled")
            return
        # One of ours without a turn had its commit or its last write go wrong.
        is_orphaned = actionable.runner == self._id and (actionable.principal_id, actionable.key) not in self._admitting
        never_started = actionable.runner is None and actionable.cancelled
        if not (is_orphaned or never_started or (actionable.abandoned and self._heartbeat.is_stable)):
            return
        if request := await run_in_db(mailbox.take_over_request, self._id, actionable):
            stored = await run_in_db(frames.read_frames, request)
            if stored:
                # Actors have had the frames of a turn that began.
                turn = self._start_turn(request, stored, after=stored[-1].seq if len(stored) > 1 else -1)
                turn.stop("cancelled" if actionable.cancelled else "error")

    async def drain(self, grace_seconds: float) -> None:
        """Refuse new turns, wait up to `grace_seconds` for running ones, then stop the rest."""
        self.work.is_draining = True
        await self.work.wait_until_idle(grace_seconds)
        for turn in self.turns.values():
            turn.stop("error")
        await self.work.wait_until_idle(LAST_WRITE_SECONDS)
        self.work.cancel_all()
