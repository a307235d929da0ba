"""Load everything that a turn reads before it starts, in one call on a database thread."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agents.core.actor import BaseActor, Context
from agents.core.declarations import Profile
from agents.core.prompts import Options
from agents.dispatch import events
from agents.policy import access
from agents.policy.budgets import get_daily_budget
from agents.policy.profiles import get_profile
from agents.providers import get_provider_chain
from agents.providers.base import Provider
from agents.providers.fallbacks import select_provider
from agents.turns.tools import EMPTY_TOOLBOX, Toolbox, get_toolbox
from conversation.errors import Forbidden
from conversation.models import Request
from conversation.tail import Tail, read_tail


@dataclass(frozen=True, slots=True)
class TurnConfig:
    """The actor, models, tools and recent transcript of one turn."""

    actor: type[BaseActor]
    profile: Profile
    provider_chain: list[Provider]  # the profile's model, then its fallbacks
    provider: Provider  # the first in `provider_chain` without a known outage
    ctx: Context
    instructions: str
    session_id: int
    tail: Tail
    toolbox: Toolbox
    events: list[dict[str, Any]]
    has_daily_budget: bool


def load_turn_config(request: Request) -> TurnConfig:
    """Load the configuration for `request`. Raise Forbidden if its user is inactive or may not use the actor."""
    principal, session, options = request.principal, request.session, Options.from_request(request)
    if not principal.user.is_active:
        raise Forbidden("This account has been deactivated.")
    actor = access.get_permitted_actor(principal, session.target_key)
    profile = get_profile(actor, session.profile_key)
    chain = get_provider_chain(profile.model)
    restrictions = replace(
        access.build_restrictions(actor, profile, options.restrictions),
        uses_memory=options.restrictions.uses_memory and session.uses_memory,
        blocked_sessions=(*options.restrictions.blocked_sessions, session.pk),
    )
    is_permitted = access.build_permission_checker(principal)
    providers_with_tools = [provider for provider in chain if provider.uses_tools]
    toolbox = get_toolbox(actor, restrictions, is_permitted) if providers_with_tools else EMPTY_TOOLBOX
    for provider in providers_with_tools:
        toolbox.get_offer(provider.get_schema_adapter())  # fills the cache, which would block the event loop
    return TurnConfig(
        actor=actor,
        profile=profile,
        provider_chain=chain,
        provider=select_provider(chain),
        ctx=Context(
            principal,
            origin=request.origin,
            trace_id=request.trace_id,
            span_id=request.span_id,
            session=session,
            request=request,
            profile=profile,
            page_context=options.page_context,
            time_zone=options.time_zone,
            restrictions=restrictions,
            caller=actor,
        ),
        instructions=options.instructions,
        session_id=session.pk,
        tail=read_tail(session, max(provider.context_tokens for provider in chain)),
        toolbox=toolbox,
        events=events.list_recent_events(principal, is_permitted) if profile.recent_events else [],
        has_daily_budget=any(get_daily_budget(principal)),
    )
