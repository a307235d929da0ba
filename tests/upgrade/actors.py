"""Actors that both the released server and the current one load, so they use only public names."""

import agents
from agents.actors import Actor, Trigger, op


class Billing(Actor):
    mount = "billing"
    promptable = True
    persist_state = True
    emits = ["invoiced"]

    @op(read_only=True)
    def get_package_path(self, ctx) -> str:
        return agents.__file__

    @op(read_only=True)
    def list_payments(self, ctx) -> list[int]:
        return self.state.get("payments", [])

    @op(approval=True)
    def send_payment(self, ctx, amount: int) -> str:
        self.state["payments"] = [*self.state.get("payments", []), amount]
        return "Paid."

    @op
    def send_invoice(self, ctx, number: int) -> None:
        self.emit("invoiced", {"number": number})


class Reminders(Actor):
    mount = "reminders"
    promptable = True
    prompt_triggers = [Trigger("Write a reminder.", event="invoiced")]
