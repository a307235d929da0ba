import asyncio

from agents.actors import Actor, op

SELF_SERVICE_LIMIT = 100


def get_refund_approver(ctx, number, amount, reason):
    approver = True if amount <= SELF_SERVICE_LIMIT else "auth.change_user"
    return approver, f"Refund ${amount} on order {number}"


class Orders(Actor):
    mount = "shop.orders"
    purpose = "Looks up and refunds your orders."
    promptable = True
    examples = ["Where is my order?", "Refund a damaged item"]

    @op(read_only=True)
    async def find(self, ctx, number: int, note: str = "", seconds: float = 0) -> dict:
        """Find one of the customer's orders."""
        await asyncio.sleep(seconds)
        return {"number": number, "status": "shipped", "note": note}

    @op(read_only=True)
    async def viewing(self, ctx) -> dict:
        """Say what the customer's page shows."""
        return dict(ctx.page_context or {})

    @op(approval=get_refund_approver)
    async def refund(self, ctx, number: int, amount: int, reason: str) -> str:
        """Refund part of an order."""
        return f"Refunded {amount}"


class Courier(Actor):
    mount = "shop.orders.courier"
    purpose = "Tracks parcels."
    promptable = True

    @op(read_only=True)
    async def track(self, ctx, number: int) -> str:
        """Say where a parcel is."""
        return "At the depot in Leeds"

    @op()
    async def chase(self, ctx) -> None:
        """Ask the depot to hurry."""
