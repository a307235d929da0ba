"""A scripted model, a websocket client and request helpers for the fault tests."""

import json
import secrets
from contextlib import contextmanager
from itertools import count

import httpx2
import msgspec
import psycopg

from agents.testing.frames import assert_complete
from agents.testing.model_server import ModelServer
from benchmarks.chaos.history import has_ended
from conversation.frames import ActivityFrame
from tests.support.waiting import wait_until

ROUTER = "system.agents"
TIMEOUT_SECONDS = 30


class Model(ModelServer):
    """A model server with one script per prompt, so turns may overlap and tests may share it. It defaults to "OK."."""

    def __init__(self):
        super().__init__(self._reply)
        self._scripts, self._handlers = {}, {}

    def register_replies(self, *replies):
        """Return a new prompt that is answered with `replies`, in order."""
        self._scripts[prompt := generate_id()] = replies
        return prompt

    def register_handler(self, handler):
        """Return a new prompt whose HTTP requests go to the aiohttp `handler`."""
        self._handlers[prompt := generate_id()] = handler
        return prompt

    async def handle(self, request):
        last_content = (await request.json())["messages"][-1]["content"] or ""
        return await self._handlers.get(last_content.rpartition("\n")[2], super().handle)(request)

    def _reply(self, model_input):
        prompt_index = max(index for index, entry in enumerate(model_input.entries) if entry.role == "user")
        step = sum(entry.role == "assistant" for entry in model_input.entries[prompt_index:])
        replies = self._scripts.get(model_input.entries[prompt_index].content.rpartition("\n")[2], ())
        return replies[step] if step < len(replies) else "OK."


class Inbox:
    """A websocket client that records the frames it reads, by request id."""

    def __init__(self, socket):
        self.socket = socket
        self.mount = json.loads(socket.recv(TIMEOUT_SECONDS))["payload"]["mount"]
        self.frames = {}
        self._ids = count()

    def read(self):
        message = json.loads(self.socket.recv(TIMEOUT_SECONDS))
        if message["op"] == "$activity":
            self.frames.setdefault(message["payload"]["requestId"], []).append(message["payload"])
        return message

    def send(self, target, op, **payload):
        message_id = next(self._ids)
        self.socket.send(json.dumps({"id": message_id, "target": target, "op": op, "payload": payload}))
        return message_id

    def call(self, target, op, **payload):
        message_id = self.send(target, op, **payload)
        while (message := self.read()).get("id") != message_id:
            pass
        return message["payload"]

    def watch(self, started, after=-1):
        assert self.call(ROUTER, "$watch", sessionId=started["sessionId"], after={started["requestId"]: after})["ok"]
        return self

    def wait_for_phase(self, started, phase):
        while not (
            matching_frames := [frame for frame in self.frames.get(started["requestId"], []) if frame["phase"] == phase]
        ):
            self.read()
        return matching_frames[0]

    def read_frames(self, started):
        while not has_ended(self.frames.get(started["requestId"], [])):
            self.read()
        return validate_frames(self.frames[started["requestId"]])


def generate_id():
    return secrets.token_hex(8)


def start_turn(client, prompt, target="plain", **fields):
    """Start a turn without blocking, in a new session unless `fields` has a `sessionId`."""
    return client.prompt(prompt, target, **{"blocking": False, "sessionId": generate_id(), **fields})


def enqueue_prompt(client, started, prompt="Next."):
    return start_turn(client, prompt, sessionId=started["sessionId"])


def get_stored_frames(client, started):
    return client.items(f"/requests/{started['requestId']}/frames")


def read_frames(client, started):
    """Wait until the request has ended, and return its stored frames."""
    return validate_frames(
        wait_until(lambda: has_ended(frames := get_stored_frames(client, started)) and frames, TIMEOUT_SECONDS)
    )


def validate_frames(frames):
    assert_complete(msgspec.convert(frames, list[ActivityFrame]))
    return frames


def get_outcome(frames):
    """Return the status (`done`, `cancelled` or the error code) and the reply text."""
    return frames[-1]["data"].get("code", frames[-1]["phase"]), frames[-1]["data"]["text"]


def get_tool_results(frames):
    results = (frame["data"] for frame in frames if frame["phase"] == "tool-result")
    return [data["error"]["code"] if "error" in data else data.get("result") for data in results]


def get_transcript(client, started):
    return [
        (message["role"], message["content"]) for message in client.items(f"/sessions/{started['sessionId']}/messages")
    ]


def get_health(server):
    response = httpx2.get(f"{server.url}/healthz", trust_env=False, timeout=TIMEOUT_SECONDS)
    return response.status_code, response.json()["status"]


def wait_until_healthy(site):
    wait_until(lambda: all(get_health(server) == (200, "ok") for server in site.servers), TIMEOUT_SECONDS)


@contextmanager
def lock_request(site, started):
    """Lock the request's row, as a long transaction in another process would."""
    with psycopg.connect(site.postgres.url) as connection:
        connection.execute(
            "SELECT 1 FROM matrix_conversation_request WHERE key = %s FOR UPDATE", [started["requestId"]]
        )
        yield
