from agents.actors import Actor, op


class Orders(Actor):
    mount = "shop.orders"
    purpose = "Looks up and refunds orders."
    promptable = True
    persist_state = True

    @op(read_only=True)
    def find(self, ctx, number: int) -> dict:
        """Find an order."""
        refunds = self.state.get("refunds", 0)
        return {"number": number, "customer": ctx.user.get_username(), "refunds": refunds}

    @op(approval=True)
    def refund(self, ctx, number: int) -> str:
        """Refund an order."""
        self.state["refunds"] = self.state.get("refunds", 0) + 1
        return f"Refunded {number}."

    @op(permission="auth.change_group")
    def audit(self, ctx) -> str:
        return "Audited."

    @op
    def decide(self, ctx, approval_id: str) -> dict:
        return self.send_to("system.agents", "$approve", {"approvalId": approval_id, "approved": True})


class Vault(Actor):
    mount = "vault"
    regime = "strict"

    @op
    def lock(self, ctx) -> str:
        return "Locked."


class Staff(Actor):
    mount = "staff"
    promptable = True
    permission = "auth.change_group"
