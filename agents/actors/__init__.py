"""The public API for writing actors."""

from agents.actors.actor import Actor
from agents.core.actor import Context
from agents.core.declarations import Budget, Profile, Skill, Trigger
from agents.core.ops import op
from conversation.frames import ActivityFrame

__all__ = ["ActivityFrame", "Actor", "Budget", "Context", "Profile", "Skill", "Trigger", "op"]
