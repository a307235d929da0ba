"""Events that actors emit, and the prompts that events and schedules trigger."""

import json
from collections.abc import Callable, Iterator
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import msgspec
from procrastinate.contrib.django import app

from agents.core.actor import BaseActor, Context
from agents.core.declarations import Restrictions, Trigger
from agents.core.payloads import to_json
from agents.core.registry import registry
from agents.models import Event
from conversation.db.connections import short_transaction
from conversation.errors import Invalid, TooLarge
from conversation.models import Principal

MAX_EVENT_CHARACTERS = 50_000
RECENT_EVENT_COUNT = 20


def iter_triggers() -> Iterator[tuple[type[BaseActor], int, Trigger]]:
    """Yield each trigger of each promptable actor, as (actor, index in `prompt_triggers`, trigger)."""
    for actor in registry:
        if actor.promptable:
            yield from ((actor, index, trigger) for index, trigger in enumerate(actor.prompt_triggers))


def defer_prompt(
    principal: Principal, actor: type[BaseActor], trigger: Trigger, request_key: str, **task_arguments: Any
) -> None:
    """Enqueue the prompt of `trigger`. The job may run twice, but `request_key` deduplicates the prompt."""
    payload: dict[str, Any] = {
        "prompt": trigger.prompt,
        "requestId": request_key,
        "profileKey": trigger.profile,
        "newSession": True,
    }
    job = app.configure_task("matrix.trigger", queue="matrix")
    job.defer(principal_id=principal.pk, target=actor.mount, payload=payload, **task_arguments)


@short_transaction()
def emit_event(ctx: Context, source: type[BaseActor], name: str, data: Any) -> None:
    """Store the event `name` of `source`, and enqueue the prompts that it triggers, in one transaction."""
    if name not in source.emits:
        raise Invalid(f"{source.mount} does not declare {name!r} in `emits`.")
    event = Event(principal=ctx.principal, source=source.mount, name=name, data=to_json(data), trace_id=ctx.trace_id)
    if len(serialize_event(event)) > MAX_EVENT_CHARACTERS:
        raise TooLarge(f"An event may have {MAX_EVENT_CHARACTERS:,} characters of JSON.")
    event.save()
    # The emitter's tool restrictions are inherited, so that an event cannot bypass them.
    inherited_restrictions = Restrictions(
        tools=ctx.restrictions.tools, uses_memory=ctx.restrictions.uses_memory, hops=ctx.restrictions.hops
    )
    for actor, index, trigger in iter_triggers():
        if trigger.event == name and trigger.source in ("", source.mount):
            defer_prompt(
                ctx.principal,
                actor,
                trigger,
                build_trigger_key(actor, index, f"event {event.pk}"),
                event_id=event.pk,  # not its data: a job's arguments are logged, and survive the user's erasure
                trace_id=ctx.trace_id,
                restrictions=msgspec.to_builtins(inherited_restrictions),
            )


def serialize_event(event: Event) -> str:
    """Return `event` as the JSON text that a triggered prompt includes."""
    return json.dumps({"event": event.name, "source": event.source, "data": event.data}, ensure_ascii=False)


def build_trigger_key(actor: type[BaseActor], index: int, occurrence: str) -> str:
    """Return a deterministic request id for one `occurrence` of the trigger at `index` of `actor`."""
    return uuid5(NAMESPACE_OID, f"{actor.mount} {index} {occurrence}").hex


def list_recent_events(principal: Principal, is_permitted: Callable[[str | None], bool]) -> list[dict[str, Any]]:
    """Return the latest events of `principal` from actors that pass `is_permitted`, oldest first."""
    sources = [actor.mount for actor in registry if actor.emits and is_permitted(actor.permission)]
    events = Event.objects.filter(principal=principal, source__in=sources).order_by("-id")[:RECENT_EVENT_COUNT]
    return [
        {
            "at": event.created_at.isoformat(timespec="seconds"),
            "source": event.source,
            "name": event.name,
            "data": event.data,
        }
        for event in reversed(events)
    ]
