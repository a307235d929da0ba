"""A Procrastinate worker for the `matrix` queue, on the runtime's loop."""

import asyncio
import logging

from procrastinate import PsycopgConnector
from procrastinate.contrib.django import app, utils

from agents.core.threads import run_sync_or_async

CONCURRENT_JOBS = 4
RESTART_SECONDS = 2

logger = logging.getLogger(__name__)


async def run_jobs() -> None:
    """Run the job worker, and restart it when it stops after losing the database."""
    task = asyncio.current_task()
    assert task
    while not task.cancelling():  # in an outage Procrastinate raises its own error in place of a cancellation
        try:
            await run_worker()
        except Exception as error:
            logger.warning("The job worker stopped: %s", error)
        await asyncio.sleep(0 if task.cancelling() else RESTART_SECONDS)


async def run_worker(*, wait: bool = True) -> None:
    """Without `wait`, it returns when no job is due."""
    # Periodic jobs are deferred through Django. That connection must go with the worker, or an outage would break it.
    await run_sync_or_async(_run_worker, wait)


async def _run_worker(wait: bool) -> None:
    connector = PsycopgConnector(kwargs=utils.connector_params("default"), min_size=1, max_size=3, timeout=5)
    # Not replace_connector: jobs must still be deferred on Django's connection, inside its transactions.
    async with app.with_connector(connector).open_async() as worker:
        await worker.run_worker_async(
            queues=["matrix"],
            wait=wait,
            concurrency=CONCURRENT_JOBS,
            delete_jobs="successful",
            install_signal_handlers=False,
            shutdown_graceful_timeout=1,
        )
