"""Actor instances and their state. An instance is never shared between principals."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from threading import Lock
from typing import Any
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

from cachetools import LRUCache
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from agents.core.actor import BaseActor, Context
from agents.core.payloads import to_json
from agents.core.threads import spawn_task
from agents.models import ActorState
from conversation.db.connections import CONNECTION_ERRORS, run_in_db
from conversation.errors import OutcomeUnknown
from conversation.models import Session

MAX_CACHED_INSTANCES = 10_000
LEASE_DURATION = timedelta(seconds=10)  # the longest that a dead process can keep a state locked
RETRY_SECONDS = 0.02

InstanceKey = tuple[type[BaseActor], int, int | None]  # actor class, principal id, session id

_instance_cache: LRUCache[InstanceKey, BaseActor] = LRUCache(MAX_CACHED_INSTANCES)
_instance_cache_lock = Lock()
_lease_locks: WeakValueDictionary[tuple[InstanceKey, object], asyncio.Lock] = WeakValueDictionary()
_leased_instances: ContextVar[Mapping[InstanceKey, BaseActor]] = ContextVar("matrix_held_actors")


def _get_state_session(actor: type[BaseActor], ctx: Context) -> Session | None:
    return ctx.session if actor.state_scope == "session" else None


def _build_instance_key(actor: type[BaseActor], ctx: Context) -> InstanceKey:
    session = _get_state_session(actor, ctx)
    return actor, ctx.principal.pk, session.pk if session else None


@asynccontextmanager
async def acquire_instance(actor: type[BaseActor], ctx: Context, *, writes: bool) -> AsyncIterator[BaseActor]:
    """Yield the instance that serves this call. Persisted state is saved only if the block raises no error."""
    key = _build_instance_key(actor, ctx)
    if not actor.persist_state:
        with _instance_cache_lock:
            instance = _instance_cache[key] = _instance_cache.get(key) or actor(ctx.principal)
        yield instance
    elif leased_instance := _leased_instances.get({}).get(key):
        yield leased_instance
    elif not writes:
        instance = actor(ctx.principal)
        instance.state.update(await run_in_db(_get_state_rows(key).values_list("state", flat=True).first) or {})
        yield instance
    else:
        # Callers in one process queue here, so that only the first of them polls for the lease.
        lease_lock = _lease_locks.setdefault((key, asyncio.get_running_loop()), asyncio.Lock())
        async with lease_lock, _lease_state(key, actor(ctx.principal)) as instance:
            yield instance


@asynccontextmanager
async def _lease_state(key: InstanceKey, instance: BaseActor) -> AsyncIterator[BaseActor]:
    holder = uuid4()
    while (state := await run_in_db(_try_acquire_lease, key, holder)) is None:
        await asyncio.sleep(RETRY_SECONDS)
    instance.state.update(state)
    leased_row = _get_state_rows(key).filter(holder=holder)
    renewal_task = spawn_task(_renew_lease(leased_row))
    token = _leased_instances.set({**_leased_instances.get({}), key: instance})
    changes: dict[str, Any] = {}
    try:
        yield instance
        changes["state"] = to_json(instance.state)
    finally:
        _leased_instances.reset(token)
        renewal_task.cancel()
        released_count = 0
        with suppress(*CONNECTION_ERRORS):
            released_count = await run_in_db(leased_row.update, holder=None, held_until=None, **changes)
    if not released_count:
        raise OutcomeUnknown("The op ran, but its actor's state may not have been saved.")


def _build_row_filter(key: InstanceKey) -> dict[str, Any]:
    actor, principal_id, session_id = key
    return {"principal_id": principal_id, "mount": actor.mount, "session_id": session_id}


def _get_state_rows(key: InstanceKey) -> QuerySet[ActorState]:
    return ActorState.objects.filter(**_build_row_filter(key))


def _try_acquire_lease(key: InstanceKey, holder: UUID) -> dict[str, Any] | None:
    """Acquire the lease for `holder` and return the stored state, or return None if the lease is held."""
    row, _ = ActorState.objects.get_or_create(**_build_row_filter(key))
    # If two processes race for the lease, the conditional UPDATE succeeds for only one.
    unleased_row = _get_state_rows(key).filter(Q(holder=None) | Q(held_until__lt=Now()))
    if not unleased_row.update(holder=holder, held_until=Now() + LEASE_DURATION):
        return None
    row.refresh_from_db(fields=["state"])
    state: dict[str, Any] = row.state
    return state


async def _renew_lease(leased_row: QuerySet[ActorState]) -> None:
    while True:
        await asyncio.sleep(LEASE_DURATION.total_seconds() / 4)
        with suppress(*CONNECTION_ERRORS):
            await run_in_db(leased_row.update, held_until=Now() + LEASE_DURATION)
