"""Batching, error propagation and cancellation in `BatchLoader`."""

import asyncio
from threading import Event

import pytest

from conversation.db.batch_loader import BatchLoader


class BlockingStore:
    """Maps each key to its upper case. Batches block until `released` is set."""

    def __init__(self):
        self.batches, self.started, self.released = [], Event(), Event()
        self.load = BatchLoader(self._load_batch)

    def _load_batch(self, keys):
        self.batches.append(keys)
        self.started.set()
        self.released.wait(10)
        if "broken" in keys:
            raise LookupError
        return {key: key.upper() for key in keys if key != "unknown"}

    async def queue_lookups(self, *keys):
        """Start a batch that blocks, then return a task for each of `keys`, queued behind it."""
        self.first_task = asyncio.create_task(self.load("a"))
        await asyncio.to_thread(self.started.wait, 10)
        tasks = [asyncio.create_task(self.load(key)) for key in keys]
        await asyncio.sleep(0)
        return tasks


@pytest.fixture
def store(transactional_db):
    return BlockingStore()


async def test_lookups_during_a_batch_share_the_next_batch(store):
    tasks = await store.queue_lookups("a", "b", "unknown")
    store.released.set()
    assert await asyncio.gather(store.first_task, *tasks) == ["A", "A", "B", None]
    assert store.batches == [["a"], ["a", "b", "unknown"]]


async def test_an_error_reaches_only_the_callers_of_its_batch(store):
    tasks = await store.queue_lookups("b", "broken")
    store.released.set()
    assert list(map(type, await asyncio.gather(*tasks, return_exceptions=True))) == [LookupError] * 2
    assert (await store.first_task, await store.load("b")) == ("A", "B")


async def test_cancelling_a_caller_does_not_cancel_the_others(store):
    cancelled_task, other_task = await store.queue_lookups("b", "c")
    store.first_task.cancel()
    cancelled_task.cancel()
    store.released.set()
    assert (await other_task, await store.load("d")) == ("C", "D")
