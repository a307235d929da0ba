"""A test harness that calls a real runtime, on the test's event loop, as one user."""

from dataclasses import dataclass
from typing import Any

from agents import client
from agents.runtime.jobs import run_worker
from agents.services.streaming import follow_request
from agents.testing.frames import assert_complete, phases, tool_calls
from agents.testing.model import ScriptedModel
from conversation.db.connections import run_in_db
from conversation.frame_data import ErrorData
from conversation.frames import ActivityFrame, get_reply_text
from conversation.principals import principal_for
from conversation.sessions import get_request


@dataclass(frozen=True)
class TurnResult:
    """The frames of a request that has ended."""

    frames: list[ActivityFrame]

    @property
    def request_id(self) -> str:
        return self.frames[0].request_id

    @property
    def session_id(self) -> str:
        return self.frames[0].session_id

    @property
    def phase(self) -> str:
        return self.frames[-1].phase

    @property
    def phases(self) -> list[str]:
        return phases(self.frames)

    @property
    def text(self) -> str:
        return get_reply_text(self.frames)

    @property
    def calls(self) -> list[dict[str, Any]]:
        return tool_calls(self.frames)

    @property
    def error_code(self) -> str | None:
        data = self.frames[-1].typed_data
        return data.code if isinstance(data, ErrorData) else None


@dataclass(frozen=True)
class Harness:
    """Sends prompts and invokes ops as `user` in `tenant`."""

    model: ScriptedModel
    user: Any
    tenant: str = ""

    def acting_as(self, user: Any, tenant: str = "") -> Harness:
        """Return a harness for `user` in `tenant`, with the same model."""
        return Harness(self.model, user, tenant)

    async def invoke(self, target: str, op: str, /, **payload: Any) -> Any:
        """Invoke `op` on `target` with `payload`, and return the result."""
        return await client.invoke(self.user, target, op, payload, tenant=self.tenant)

    async def send(self, target: str, prompt: str, **fields: Any) -> str:
        """Prompt without waiting, and return the request's id."""
        return (await client.prompt(self.user, target, prompt, tenant=self.tenant, **fields))["requestId"]

    async def ended(self, request_id: str) -> TurnResult:
        """Wait for the request to end, check its frames with `assert_complete`, and return them."""
        request = await run_in_db(lambda: get_request(principal_for(self.user, self.tenant), request_id))
        frames = [frame async for frame in follow_request(request)]
        assert_complete(frames)
        return TurnResult(frames)

    async def prompt(self, target: str, prompt: str, **fields: Any) -> TurnResult:
        """Send `prompt` to `target`, and wait for the turn to end."""
        return await self.ended(await self.send(target, prompt, **fields))

    async def run_jobs(self) -> None:
        """Run the jobs that are due: triggers, summaries, embedding and fact extraction."""
        await run_worker(wait=False)

    async def decide(self, approval_id: str, *, approved: bool = True, note: str = "") -> str:
        """Approve or deny `approval_id`, and return the id of the request that reports the decision.

        That request belongs to the user whose turn needed the approval.
        """
        result = await self.invoke("system.agents", "$approve", approvalId=approval_id, approved=approved, note=note)
        return str(result["requestId"])
