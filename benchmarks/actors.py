"""The actors that Matrix serves during the benchmark."""

from agents.actors import Actor, Context, op
from benchmarks.script import SYSTEM_PROMPT


class PlainActor(Actor):
    mount = "bench.plain"
    purpose = "Chats, with no memory and no ops."
    system_prompt = SYSTEM_PROMPT


class MemoryActor(Actor):
    mount = "bench.remembering"
    purpose = "Chats, with the default profile's memory."
    system_prompt = SYSTEM_PROMPT
    promptable = True


class ToolActor(Actor):
    mount = "bench.tools"
    purpose = "Calls an op that takes no time."
    system_prompt = SYSTEM_PROMPT

    @op()
    def lookup(self, ctx: Context, number: int) -> dict[str, int]:
        """Look a number up."""
        return {"number": number}
