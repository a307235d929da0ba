"""The actors and the tenant function of the server that these tests run."""

import gc
from collections import Counter

from django.http import HttpRequest

from agents.actors import Actor, op


class Bank(Actor):
    """Has a read-only op, an op that needs approval, and an op that needs a permission."""

    mount = "bank"
    promptable = True

    @op(read_only=True)
    def whoami(self, ctx) -> list[str]:
        return [ctx.user.get_username(), ctx.tenant]

    @op(approval=True)
    def pay(self, ctx, amount: int) -> str:
        return "paid"

    @op(permission="auth.change_group")
    def audit(self, ctx) -> str:
        return "audited"


class Vault(Actor):
    """Needs a permission for every op."""

    mount = "vault"
    permission = "auth.change_group"


class Heap(Actor):
    """Inspects the server's heap."""

    mount = "heap"

    @op()
    def set_gc_enabled(self, ctx, enabled: bool) -> None:
        gc.collect()
        (gc.enable if enabled else gc.disable)()

    @op()
    def count_objects(self, ctx) -> dict[str, int]:
        """Return the number of objects of each class, garbage included, and the total size of request bodies."""
        objects = gc.get_objects()
        body_bytes = sum(
            len(vars(instance).get("_body", b"")) for instance in objects if issubclass(type(instance), HttpRequest)
        )
        return {**Counter(type(instance).__name__ for instance in objects), "body_bytes": body_bytes}


def get_tenant(request):
    return request.headers.get("X-Tenant", "")
