"""`assistant`: the default actor of the standalone site."""

from django.utils.translation import gettext_lazy as _

from agents.actors import Actor


class Assistant(Actor):
    """The standalone site's own actor. A project replaces it by mounting another at `assistant`."""

    mount = "assistant"
    is_built_in = True
    is_replaceable = True
    purpose = "Answers questions, and remembers what was said from one chat to the next."
    promptable = True
    regime = "explore"
    examples = (
        _("My dog is called Biscuit."),
        _("What do you remember about me?"),
        _("Help me plan a weekend trip."),
    )
