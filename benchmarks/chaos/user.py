"""A simulated user of one session, who sends bursts of prompts, duplicates, cancellations, approvals and resumes."""

import asyncio
import random
from typing import Any

from benchmarks.chaos.client import ROUTER, ReconnectingClient
from benchmarks.chaos.history import has_ended
from benchmarks.chaos.script import MODEL_FAULTS, ROOT_MOUNT, Directive

BURST_COUNT = 5
TOOL_COMBINATIONS = [
    (),
    (),
    ("act",),
    ("act_async",),
    ("act", "act_async"),
    ("prompt",),
    ("prompt", "act"),
    ("act_approved",),
]
WATCH_ONLY = {"activityTo": []}  # without it, a resent request is also replayed


class SimulatedUser:
    def __init__(self, client: ReconnectingClient, rng: random.Random) -> None:
        self.client, self.session, self.rng = client, client.session, rng

    async def run_session(self) -> None:
        """Send `BURST_COUNT` bursts of prompts, and wait until every request has ended."""
        await self._send_prompt(Directive(self.session.user), WATCH_ONLY)
        await self.client.start_watching()
        for _ in range(BURST_COUNT):
            burst = [await self._send_prompt(self._choose_directive(), {}) for _ in range(self.rng.randint(1, 3))]
            await self._maybe_duplicate_or_cancel(self.rng.choice(burst))
            for request_id in burst:
                await self._wait_until_ended(request_id)
            for request_id in burst:
                await self._resume_and_decide(request_id)
        # The session must still accept a prompt, whatever happened before.
        await self._wait_until_ended(await self._send_prompt(Directive(self.session.user), {}))
        await self.client.wait_until(lambda: all(map(has_ended, self.session.live_frames.values())))

    def _choose_directive(self) -> Directive:
        fault = self.rng.choice(list(MODEL_FAULTS)) if self.rng.random() < 0.05 else ""
        return Directive(self.session.user, self.rng.randint(1, 25), self.rng.choice(TOOL_COMBINATIONS), fault)

    async def _send_prompt(self, directive: Directive, fields: dict[str, Any]) -> str:
        session_id = self.session.session_id
        request_id = f"{session_id}-{len(self.session.accepted)}"
        payload = {"prompt": directive.prompt, "sessionId": session_id, "requestId": request_id, "traceId": session_id}
        reply = await self.client.call_op(ROOT_MOUNT, "$prompt", payload | fields, retry_fields=WATCH_ONLY)
        if self._check_reply(reply):
            self.session.accepted.append(request_id)
        return request_id

    async def _maybe_duplicate_or_cancel(self, request_id: str) -> None:
        await asyncio.sleep(self.rng.uniform(0, 0.5))
        if self.rng.random() < 0.25:
            payload = {"prompt": "This must not run.", "requestId": request_id, "newSession": True, **WATCH_ONLY}
            self.session.duplicates.append((request_id, await self.client.call_op(ROOT_MOUNT, "$prompt", payload)))
        if self.rng.random() < 0.25:
            self.session.cancelled.add(request_id)
            self._check_reply(await self.client.call_op(ROUTER, "$cancel", {"requestId": request_id}))

    async def _resume_and_decide(self, request_id: str) -> None:
        frames = self.session.live_frames.get(request_id, [])
        if frames and frames[-1]["data"].get("code") == "interrupted":
            reply = await self.client.call_op(ROUTER, "$resume", {"requestId": request_id})
            if self._check_reply(reply):
                self.session.accepted.append(reply["result"]["requestId"])
                await self._wait_until_ended(reply["result"]["requestId"])
        marks = {
            frame["spanId"]: frame["data"]["arguments"].get("mark")
            for frame in frames
            if "arguments" in _get_tool_data(frame)
        }
        for frame in frames:
            if "approvalId" in _get_tool_data(frame) and request_id not in self.session.cancelled:
                await self._decide_approval(request_id, frame["data"]["approvalId"], marks[frame["spanId"]])

    async def _decide_approval(self, request_id: str, approval_id: str, mark: str) -> None:
        """Send the decision twice concurrently, as a double click does.

        One of the two is rejected, or both if a reply was lost.
        """
        if approved := self.rng.random() < 0.8:
            self.session.approved.add(mark)
        payload = {"approvalId": approval_id, "approved": approved}
        for reply in await asyncio.gather(*(self.client.call_op(ROUTER, "$approve", payload) for _ in range(2))):
            if reply.get("error", {}).get("code") != "conflict" and self._check_reply(reply):
                self.session.accepted.append(reply["result"]["requestId"])
        await self.client.wait_until(
            lambda: any(frames[0].get("resumeId") == request_id for frames in self.session.live_frames.values())
        )

    async def _wait_until_ended(self, request_id: str) -> None:
        if request_id in self.session.accepted:
            await self.client.wait_until(lambda: has_ended(self.session.live_frames.get(request_id, [])))

    def _check_reply(self, reply: dict[str, Any]) -> bool:
        if not reply["ok"]:
            self.session.errors.append(reply["error"])
        return reply["ok"]


def _get_tool_data(frame: dict[str, Any]) -> dict[str, Any]:
    return frame["data"] if frame["kind"] == "tool" else {}
