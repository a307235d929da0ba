"""Actors for the servers under test."""

import time

from agents.actors import Actor, Trigger, op
from benchmarks.chaos.actors import SideEffectActor, record_side_effect


class Plain(SideEffectActor):
    mount = "plain"
    emits = ["rang"]

    @op
    async def block_the_loop(self, ctx, mark: str, seconds: float) -> str:
        record_side_effect(mark)
        time.sleep(seconds)
        return mark

    @op
    def ring(self, ctx) -> None:
        self.emit("rang")

    @op(read_only=True)
    def repeat(self, ctx, text: str, times: int) -> str:
        return text * min(times, 10_000_000 // (len(text) + 1))


class Listener(Actor):
    mount = "listener"
    promptable = True
    prompt_triggers = [Trigger("It rang.", event="rang")]


class Tally(Actor):
    mount = "tally"
    persist_state = True

    @op
    def add(self, ctx, mark: str = "", seconds: float = 0.01) -> int:
        previous_count = self.state.get("count", 0)
        record_side_effect(mark)
        time.sleep(seconds)
        self.state["count"] = previous_count + 1
        return self.state["count"]
