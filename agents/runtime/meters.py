"""The budget that a sub-agent's turn draws on, even if the turns above it have ended or ran in another process."""

from collections.abc import Mapping
from contextlib import suppress

from django.db.models import Q

from agents.core.registry import registry
from agents.policy.budgets import Meter
from agents.policy.profiles import get_profile
from agents.turns.loop import Turn, get_turn_budgets
from conversation import frames
from conversation.db.connections import run_in_db
from conversation.errors import MatrixError
from conversation.models import Request


async def load_parent_meter(request: Request, turns: Mapping[int, Turn]) -> Meter | None:
    """Return the meter of the parent turn of `request`. Meters in `turns` are newer than the stored usage."""
    if not request.ancestors:
        return None
    if parent := turns.get(request.ancestors[-1]):
        return parent.meter
    live = _get_active_meters(turns)
    stored = await run_in_db(_load_stored_meters, request)
    live |= _get_active_meters(turns)  # a sibling may have begun meanwhile
    parent_meter = None
    for pk in request.ancestors:
        stored[pk].parent = parent_meter
        parent_meter = live.get(pk, stored[pk])
    return parent_meter


def _get_active_meters(turns: Mapping[int, Turn]) -> dict[int, Meter]:
    meters: dict[int, Meter] = {}
    for turn in turns.values():
        meter = turn.meter.parent
        meters[turn.request.pk] = turn.meter
        for pk in reversed(turn.request.ancestors):
            if meter:
                meters[pk], meter = meter, meter.parent
    return meters


def _load_stored_meters(request: Request) -> dict[int, Meter]:
    """Load the remaining budget of each ancestor turn, counting the usage of its sub-agents."""
    root = request.ancestors[0]
    rows = Request.objects.filter(Q(pk=root) | Q(ancestors__0=root), principal=request.principal_id, pk__gte=root)
    requests = list(rows.select_related("session").defer("packed_frames"))
    frames_by_request = frames.read_frames_by_request(requests)
    meters = {pk: Meter(None) for pk in request.ancestors}
    for member in requests:
        if member.pk in meters:
            with suppress(MatrixError):  # without its actor or profile, the settings' limits still hold
                actor = registry.get(member.session.target_key)
                profile = get_profile(actor, member.session.profile_key)
                meters[member.pk].apply_budgets(*get_turn_budgets(actor, profile))
    for member in requests:
        steps = sum((frame.kind, frame.phase) == ("llm", "output") for frame in frames_by_request.get(member.pk, ()))
        for pk in meters.keys() & {member.pk, *member.ancestors}:
            meters[pk].deduct(steps, member.input_tokens + member.output_tokens)
    return meters
