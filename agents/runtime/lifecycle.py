"""What a long-lived process runs on its event loop: turns, inboxes and jobs."""

import asyncio
from typing import Any

from agents import providers
from agents.core.conf import AgentSettings
from agents.core.registry import registry
from agents.core.shutdown import work_trackers
from agents.core.threads import spawn_task
from agents.runtime.delivery.hub import Hub
from agents.runtime.delivery.sockets import SocketRegistry
from agents.runtime.heartbeat import Heartbeat
from agents.runtime.jobs import run_jobs
from agents.runtime.runner import Runner
from agents.runtime.writer import Writer
from conversation.db.connections import (
    close_persistent_connections,
    enable_persistent_connections,
    uses_caller_connection,
)


class Runtime:
    """The background services of one event loop."""

    def __init__(self, *, jobs: bool, serves: bool) -> None:
        self.hub = Hub()
        self.sockets = SocketRegistry()
        self.heartbeat = Heartbeat(self._on_wake, serves=serves)
        self.writer = Writer(self.heartbeat.runner_id, self.hub)
        self.runner = Runner(self.heartbeat, self.writer, self.hub, own_turns_only=not serves)
        self._runs_jobs = jobs
        self._tasks: list[asyncio.Task[Any]] = []

    async def start(self) -> None:
        """Start the background tasks and the heartbeat."""
        enable_persistent_connections()
        loops = [self.hub.run(), self.writer.run(), self.runner.run(), self.sockets.run()]
        self._tasks = [spawn_task(loop) for loop in loops]
        if self._runs_jobs:
            self._tasks.append(spawn_task(run_jobs()))
        await registry.load_ops()
        await self.heartbeat.start()

    async def stop(self, grace_seconds: float | None) -> None:
        """Drain turns for `grace_seconds`, then close sockets, tasks and connections."""
        await self.runner.drain(AgentSettings.load().grace_seconds if grace_seconds is None else grace_seconds)
        await self.sockets.close_all()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.heartbeat.stop()
        await providers.close_providers()
        await close_persistent_connections()

    def _on_wake(self, reason: str) -> None:
        (self.sockets.recheck if reason == "credentials" else self.runner.sweep).wake()


_runtimes: dict[asyncio.AbstractEventLoop, Runtime] = {}


def get_runtime() -> Runtime | None:
    """Return the runtime, or None where turns are only admitted: a WSGI view, a task or an open transaction."""
    return None if uses_caller_connection.get() else _runtimes.get(asyncio.get_running_loop())


async def start_runtime(*, jobs: bool = True, serves: bool = True) -> None:
    """Start, unless started already. One that does not serve runs only the turns that it admits itself."""
    loop = asyncio.get_running_loop()
    if loop not in _runtimes:
        _runtimes[loop] = Runtime(jobs=jobs, serves=serves)
        work_trackers[loop] = _runtimes[loop].runner.work
        await spawn_task(_runtimes[loop].start(), detached=True)


async def stop_runtime(grace_seconds: float | None = None) -> None:
    """Refuse new work, give running turns the grace period, then close the sockets."""
    loop = asyncio.get_running_loop()
    if runtime := _runtimes.get(loop):
        try:
            await runtime.stop(grace_seconds)
        finally:
            _runtimes.pop(loop, None)
            work_trackers.pop(loop, None)
