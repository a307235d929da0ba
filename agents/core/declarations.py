"""The values that actors declare, and the restrictions that a turn derives from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec

from memory.scopes import Scope

# Both are ordered from least to most restrictive.
Regime = Literal["explore", "focused", "strict"]
ToolPolicy = Literal["all", "approve", "read-only", "none"]

Format = Literal["markdown", "legacy", "edn", "sexp"]

REGIMES: tuple[Regime, ...] = get_args(Regime)
TOOL_POLICIES: tuple[ToolPolicy, ...] = get_args(ToolPolicy)


@dataclass(frozen=True)
class Budget:
    """Step and token limits for one turn, including its sub-agents. The limits in the settings also apply."""

    steps: int | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class Profile:
    """A named configuration of a session: its system prompt, model, memory scope, tool policy and budget."""

    key: str
    system_prompt: str = ""
    model: str = ""
    memory_scope: Scope = "actor"
    format: Format = "markdown"
    tools: ToolPolicy = "all"
    recent_events: bool = False
    late_context: bool | None = None  # None: once the history is worth caching, and with a local model
    budget: Budget = Budget()


@dataclass(frozen=True)
class Skill:
    """A named bundle of the actor's ops, with instructions on using them together."""

    name: str
    instructions: str
    ops: Sequence[str] = ()


@dataclass(frozen=True)
class Trigger:
    """A prompt sent to its actor when `event` is emitted, or for `user` on a `cron` schedule in the site's zone."""

    prompt: str
    event: str = ""
    source: str = ""  # the emitter's mount; empty for any
    cron: str = ""
    user: str = ""
    tenant: str = ""
    profile: str | None = None

    def __post_init__(self) -> None:
        if bool(self.event) == bool(self.cron) or bool(self.cron) != bool(self.user):
            raise ValueError("A Trigger names either an event, or a cron schedule and the user it runs for.")


class Restrictions(msgspec.Struct, frozen=True, omit_defaults=True):
    """Limits that a turn passes to the ops that it calls and the agents that it prompts. They only get stricter."""

    regime: Regime = "explore"
    tools: ToolPolicy = "all"
    memory_scopes: tuple[Scope, ...] = ()  # a memory must be within every one
    uses_memory: bool = True
    hops: int = 0  # the number of prompts between this one and the person's or schedule's that began the chain
    blocked_sessions: tuple[int, ...] = ()  # ids of the sessions whose turns are waiting on this call
