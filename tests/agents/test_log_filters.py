"""What asyncio logs after a client disconnects."""

import asyncio
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from conversation.errors import TooMany


async def cancel_and_wait(waiter):
    """Cancel `waiter`, as a client's disconnect does, and wait for it to end."""
    waiter.cancel()
    with suppress(asyncio.CancelledError):
        await waiter


async def test_a_sync_view_that_is_cancelled_in_its_async_part_logs_nothing(caplog):
    entered = asyncio.Event()

    async def authenticate():
        entered.set()
        await asyncio.Future()

    request = asyncio.create_task(sync_to_async(async_to_sync(authenticate), thread_sensitive=False)())
    await entered.wait()
    await cancel_and_wait(request)
    assert not caplog.records


@pytest.mark.parametrize(("error", "is_logged"), [(TooMany("Slow down."), False), (KeyError("a bug"), True)])
async def test_shielded_future_logs_only_unexpected_errors_after_its_waiter_is_cancelled(caplog, error, is_logged):
    admission = asyncio.Future()
    await cancel_and_wait(asyncio.shield(admission))
    await asyncio.sleep(0)
    admission.set_exception(error)
    await asyncio.sleep(0)
    assert bool(caplog.records) == is_logged
