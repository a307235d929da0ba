"""One real server for the whole package. Each test has its own users."""

import json
from itertools import count

import pytest

from agents.testing.model_server import ModelServer
from tests.support.server import Server

usernames = (f"user{number}" for number in count())


@pytest.fixture(scope="package")
def servers():
    env = {
        "MATRIX_ACTORS": "tests.wire.actors",
        "MATRIX_TENANT": "tests.wire.actors.get_tenant",
        "MATRIX_EXTRACT_FACTS": "false",
    }
    with ModelServer() as model, Server(model.environment | env) as server:
        yield server, model


@pytest.fixture
def server(servers):
    log_offset = len(servers[0].log)
    yield servers[0]
    assert "Traceback" not in servers[0].log[log_offset:]


@pytest.fixture
def model(servers):
    servers[1].follow(lambda model_input: "OK.")
    return servers[1]


@pytest.fixture
def username(server):
    return server.create_user(next(usernames))


@pytest.fixture
def client(server, model, username):
    """An HTTP client that is signed in with a session cookie, like a browser."""
    with server.client() as browser:
        yield browser.sign_in(username)


class InboxClient:
    """A websocket client that records the frames, and the ops of the other messages, that it receives."""

    def __init__(self, client):
        self.socket = client.socket().__enter__()
        self.frames = []
        self.other_ops = []
        self.mount = self.receive()["payload"]["mount"]

    def receive(self):
        message = json.loads(self.socket.recv(30))
        if message["op"] == "$activity":
            self.frames.append(message["payload"])
        else:
            self.other_ops.append(message["op"])
        return message

    def receive_reply(self):
        while (message := self.receive())["op"] != "$reply":
            pass
        return message["payload"]

    def call_op(self, target, op, /, **payload):
        self.socket.send(json.dumps({"id": 1, "target": target, "op": op, "payload": payload}))
        return self.receive_reply()

    def receive_until(self, phase, frame_count=1):
        """Receive until `frame_count` frames with `phase` have arrived, and return all frames so far."""
        while sum(frame["phase"] == phase for frame in self.frames) < frame_count:
            self.receive()
        return self.frames

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
