"""Runs a command's turns in its own process when no server is live."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from agents.core.threads import spawn_task
from agents.runtime import lifecycle
from agents.services.routing import prompted_session_ids
from conversation import mailbox
from conversation.db.connections import CONNECTION_ERRORS, run_in_db

POLL_INTERVAL_SECONDS = 1


@asynccontextmanager
async def ensure_turn_runner() -> AsyncIterator[None]:
    """Run the command's turns in this process if no server is live, or once the last one stops."""
    session_ids: set[int] = set()
    prompted_session_ids.set(session_ids)

    async def start_runtime_if_no_server() -> None:
        if not await run_in_db(mailbox.has_live_server):
            await lifecycle.start_runtime(jobs=False, serves=False)
            if runtime := lifecycle.get_runtime():
                runtime.runner.restrict_to_sessions(session_ids)

    async def poll_for_server() -> None:
        while not lifecycle.get_runtime():
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            with suppress(*CONNECTION_ERRORS):
                await start_runtime_if_no_server()

    await start_runtime_if_no_server()
    poll_task = spawn_task(poll_for_server())
    try:
        yield
        if runtime := lifecycle.get_runtime():
            await runtime.runner.work.wait_until_idle()
    finally:
        poll_task.cancel()
        await lifecycle.stop_runtime(grace_seconds=0)
