"""Matrix's Django signals. Receivers run after the commit, off the event loop. Their exceptions are only logged."""

from django.dispatch import Signal

turn_finished = Signal()  # request: conversation.models.Request, frames: list[ActivityFrame]
approval_requested = Signal()  # approval: agents.models.Approval
approval_decided = Signal()  # approval
