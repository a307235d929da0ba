"""Server-side actors as inboxes. Each reads at its own pace, off the writer's path."""

import logging
from collections.abc import Coroutine
from typing import Any

from msgspec.structs import replace

from agents.core.actor import BaseActor, Context, current_context
from agents.core.declarations import Restrictions
from agents.core.prompts import Options
from agents.core.registry import registry
from agents.core.threads import run_sync_or_async
from agents.dispatch.instances import acquire_instance
from agents.policy import access
from agents.policy.profiles import get_profile
from agents.runtime.delivery.followers import Followers
from agents.runtime.delivery.frame_reader import read_batches
from conversation.db.connections import run_in_db
from conversation.errors import MatrixError
from conversation.models import Origin, Request

logger = logging.getLogger(__name__)


def deliver_to_actors(followers: Followers, request: Request, after: int) -> list[Coroutine[Any, Any, None]]:
    """Return a delivery coroutine for each actor in `activity_to` that overrides `on_activity`."""
    actors = filter(None, map(registry.find, request.activity_to))
    return [
        _deliver(followers, request, actor, after) for actor in actors if actor.on_activity is not BaseActor.on_activity
    ]


def _build_restrictions(request: Request) -> Restrictions:
    """Give a listener the turn's tool restrictions, because the caller chooses the listener."""
    inherited = Options.from_request(request).restrictions
    try:
        target_actor = registry.get(request.session.target_key)
        profile = get_profile(target_actor, request.session.profile_key)
    except MatrixError:  # the turn fails for the same reason, and the listener must hear of it
        return replace(inherited, tools="none")
    return replace(inherited, tools=access.build_restrictions(target_actor, profile, inherited).tools)


async def _deliver(followers: Followers, request: Request, actor: type[BaseActor], after: int) -> None:
    ctx = Context(
        request.principal,
        origin=Origin.AGENT,
        trace_id=request.trace_id,
        session=request.session,
        restrictions=await run_in_db(_build_restrictions, request),
    )
    current_context.set(ctx)
    async for batch in read_batches(followers, request, after):
        for frame in batch:
            try:
                async with acquire_instance(actor, ctx, writes=True) as instance:
                    await run_sync_or_async(instance.on_activity, frame)
            except Exception:
                logger.exception("%s.on_activity failed.", actor.get_class_name())
