"""Reference counting frees finished objects. A server with many sockets may run no full collection for hours."""

from contextlib import suppress

import pytest

from tests.support.waiting import wait_until
from tests.wire.conftest import InboxClient

SOCKET_CLASS_NAMES = ["InboxConsumer", "SocketInbox", "WebSocket", "HTTPChannel", "Turn", "FrameBuffer"]


@pytest.fixture
def count_objects(client):
    """Disable the server's garbage collector, and yield a function that counts its objects by class."""

    def invoke_heap_op(op, **payload):
        return client.post("/invoke", json={"target": "heap", "op": op, "payload": payload}).json()["result"]

    invoke_heap_op("set_gc_enabled", enabled=False)
    yield lambda: invoke_heap_op("count_objects")
    invoke_heap_op("set_gc_enabled", enabled=True)


def test_a_closed_socket_and_its_turn_are_freed_without_garbage_collection(client, count_objects):
    client.prompt("Hello", "bank")  # The writer keeps a reference to its latest FrameBuffer.
    initial_counts = count_objects()
    for _ in range(3):
        with InboxClient(client) as inbox:
            inbox.call_op("bank", "$prompt", prompt="Hello")
            inbox.receive_until("done")
            assert all(count_objects().get(name) for name in SOCKET_CLASS_NAMES[:4])

    def list_leaked_classes():
        counts = count_objects()
        return [name for name in SOCKET_CLASS_NAMES if counts.get(name, 0) > initial_counts.get(name, 0)]

    with suppress(TimeoutError):
        wait_until(lambda: not list_leaked_classes(), 15)
    assert list_leaked_classes() == []


def test_the_body_of_a_cookie_request_is_freed_without_garbage_collection(client, count_objects):
    for _ in range(3):
        client.post("/invoke", json={"target": "bank", "op": "whoami", "payload": {"padding": "x" * 100_000}})
    assert count_objects()["body_bytes"] < 100_000
