"""`system.registry`: ops that list and describe the registered actors."""

from typing import Any

from agents.actors import Actor, Context, op
from agents.dispatch.snapshots import ActorSchema, describe_actor, describe_permitted_actors
from agents.policy import access


class RegistryActor(Actor):
    """Describes the actors and ops that the caller may use."""

    mount = "system.registry"
    is_built_in = True
    purpose = "Knows which actors exist and what each of them can do."

    @op(name="list", read_only=True)
    def list_actors(self, ctx: Context) -> list[dict[str, Any]]:
        """List the actors that the user may reach, with the names of their ops."""
        return [
            {
                "mount": actor["mount"],
                "purpose": actor["purpose"],
                "ops": [op_schema["name"] for op_schema in actor["ops"]],
            }
            for actor in describe_permitted_actors(ctx.principal)
        ]

    @op(name="describe", read_only=True)
    def describe_actor(self, ctx: Context, mount: str) -> ActorSchema:
        """Describe one actor: its profiles, and its ops with their arguments."""
        return describe_actor(
            access.get_permitted_actor(ctx.principal, mount), access.build_permission_checker(ctx.principal)
        )
