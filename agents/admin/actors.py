"""The Actors page, which shows the registry as a tree."""

from typing import Any

from django.db.models import Model
from django.http import HttpRequest, HttpResponse

from agents.admin import formatters
from agents.admin.base import Page, create_page_model
from agents.admin.recall import Recall
from agents.core.actor import BaseActor
from agents.core.ops import Op
from agents.core.registry import registry
from agents.models import OpRecord
from agents.policy.access import get_effective_regime
from agents.policy.profiles import list_profile_keys
from conversation.models import Session

Actors = create_page_model("Actors", "actors", "matrix_agents")


class ActorsPage(Page):
    """Shows each actor's settings and ops."""

    description = "Every mounted actor, with its ops and the rules that it runs under."
    permission = "matrix_agents.view_actorstate"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Render the actor tree, with the system actors last."""
        roots = [actor for actor in registry if not registry.find_parent(actor)]
        roots.sort(key=lambda actor: actor.mount.startswith("system."))
        return self.render_page(
            request, "actors", description=self.description, nodes=list(map(self._describe_actor, roots))
        )

    def _describe_actor(self, actor: type[BaseActor]) -> dict[str, Any]:
        triggers = [
            f"on {trigger.event}" if trigger.event else f"at {trigger.cron}" for trigger in actor.prompt_triggers
        ]
        pages: dict[str, type[Model]] = {"Sessions": Session, "Op records": OpRecord}
        if actor.promptable:
            pages["Try a query"] = Recall
        return {
            "mount": actor.mount,
            "purpose": actor.purpose,
            "promptable": actor.promptable,
            "regime": get_effective_regime(actor),
            "facts": [
                ("Class", formatters.render_code(actor.get_class_name())),
                ("Permission", formatters.render_code(actor.permission)),
                ("Profiles", ", ".join(list_profile_keys(actor))),
                ("Memory scope", actor.memory_scope),
                ("State", f"for each {actor.state_scope}" + ", persisted" * actor.persist_state),
                ("Uses", formatters.render_code(", ".join(actor.uses))),
                ("Skills", ", ".join(skill.name for skill in actor.skills)),
                ("Emits", formatters.render_code(", ".join(actor.emits))),
                ("Triggers", ", ".join(triggers)),
            ],
            "ops": list(map(_describe_op, actor.ops.values())),
            "related": [(label, self.links.get_list_url(model, actor=actor.mount)) for label, model in pages.items()],
            "children": list(map(self._describe_actor, registry.list_children(actor))),
        }


def _describe_op(op: Op) -> dict[str, Any]:
    approval = "may need approval" if callable(op.approval) else "needs approval"
    badge_rules = [
        (op.read_only, "read-only", "good"),
        (op.approval, approval, "warn"),
        (op.permission, op.permission or "", ""),
        (not op.tool, "not a tool", ""),
    ]
    return {
        "name": op.name,
        "description": op.description,
        "parameters": op.parameters,
        "badges": [formatters.render_badge(label, tone) for is_shown, label, tone in badge_rules if is_shown],
    }
