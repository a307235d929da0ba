"""One writer per process: it commits the pending frames of all turns together, and then delivers them."""

import asyncio
import logging
from uuid import UUID

from agents.runtime.delivery.hub import Hub
from agents.turns.frame_buffer import FrameBuffer
from conversation import log
from conversation.db.connections import CONNECTION_ERRORS, run_in_db

BATCH_DELAY_SECONDS = 0.05
RETRY_SECONDS = 0.25

logger = logging.getLogger(__name__)


class Writer:
    """Commits frames in batches."""

    def __init__(self, runner_id: UUID, hub: Hub) -> None:
        self._runner_id = runner_id
        self._hub = hub
        self._due: set[FrameBuffer] = set()
        self._deferred: set[FrameBuffer] = set()
        self._has_due = asyncio.Event()
        self._delayed: dict[
            FrameBuffer, log.RequestWrite
        ] = {}  # until the request is unlocked, or the runner finds it lost

    def schedule(self, frame_buffer: FrameBuffer, immediately: bool) -> None:
        """Schedule a write of `frame_buffer`, after BATCH_DELAY_SECONDS unless `immediately`."""
        if immediately:
            self._due.add(frame_buffer)
            self._has_due.set()
            return
        if not self._deferred:
            asyncio.get_running_loop().call_later(BATCH_DELAY_SECONDS, self._flush_deferred)
        self._deferred.add(frame_buffer)

    def _flush_deferred(self) -> None:
        self._due |= self._deferred
        self._deferred.clear()
        self._has_due.set()

    async def run(self) -> None:
        """Commit scheduled writes until cancelled."""
        while True:
            await self._has_due.wait()
            self._has_due.clear()
            frame_buffers, self._due = self._due, set()
            if batch := {
                frame_buffer: write for frame_buffer in frame_buffers if (write := self._take_write(frame_buffer))
            }:
                await self._store(batch)

    def _take_write(self, frame_buffer: FrameBuffer) -> log.RequestWrite | None:
        if (delayed := self._delayed.pop(frame_buffer, None)) and not frame_buffer.ownership_lost.done():
            self.schedule(frame_buffer, False)  # for the frames that came since
            return delayed
        try:
            return frame_buffer.take_write()
        except Exception:
            logger.exception("The frames of request %s cannot be encoded.", frame_buffer.request.key)
            frame_buffer.mark_ownership_lost()
            return None

    async def _store(self, batch: dict[FrameBuffer, log.RequestWrite]) -> None:
        try:
            committed_ids = await self._commit(list(batch.values()))
        except Exception:
            if len(batch) > 1:  # find the turn with the bad row, and spare the others
                for frame_buffer, write in batch.items():
                    await self._store({frame_buffer: write})
                return
            [frame_buffer] = batch
            logger.exception("The frames of request %s cannot be stored.", frame_buffer.request.key)
            frame_buffer.mark_ownership_lost()
            return
        for frame_buffer, write in batch.items():
            if frame_buffer.request.pk in committed_ids:
                self._deliver(frame_buffer)
            else:
                self._delayed[frame_buffer] = write
                self.schedule(frame_buffer, False)

    def _deliver(self, frame_buffer: FrameBuffer) -> None:
        try:
            self._hub.publish(frame_buffer.request, frame_buffer.mark_stored())
        except Exception:
            logger.exception("The frames of request %s could not be delivered.", frame_buffer.request.key)

    async def _commit(self, writes: list[log.RequestWrite]) -> set[int]:
        """Commit `writes`, retrying during an outage. Turns go on meanwhile, and nobody sees what is not yet stored."""
        while True:
            try:
                return await run_in_db(log.commit_writes, self._runner_id, writes)
            except CONNECTION_ERRORS as error:
                # Class 54 means that a value is too large, which waiting will not cure.
                if (getattr(error.__cause__, "sqlstate", None) or "").startswith("54"):
                    raise
                logger.warning("The frame log is waiting for the database: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
