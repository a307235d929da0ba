"""Actors that record each side effect as a line in a file, so that a rollback cannot hide it."""

import asyncio
import os
import time
from pathlib import Path

from agents.actors import Actor, op


def record_side_effect(mark: str) -> None:
    """Append `mark` to the file that `CHAOS_LEDGER` names."""
    with Path(os.environ["CHAOS_LEDGER"]).open("a") as ledger:
        ledger.write(f"{mark}\n")


class SideEffectActor(Actor):
    @op
    def act(self, ctx, mark: str, seconds: float = 0) -> str:
        """Record the side effect `mark`, sleep for `seconds`, and return `mark`."""
        record_side_effect(mark)
        time.sleep(seconds)
        return mark

    @op
    async def act_async(self, ctx, mark: str, seconds: float = 0) -> str:
        """Like `act`, but runs on the event loop."""
        record_side_effect(mark)
        await asyncio.sleep(seconds)
        return mark

    @op(approval=True)
    def act_approved(self, ctx, mark: str, seconds: float = 0) -> str:
        """Like `act`, but requires the user's approval."""
        return self.act(ctx, mark, seconds)


class RootActor(SideEffectActor):
    mount = "chaos.desk"
    promptable = True


class SubAgentActor(SideEffectActor):
    mount = "chaos.desk.helper"
    promptable = True
