import hashlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from agents.testing.model_server import ModelServer
from agents.web.serving import limits
from tests.support.server import Server
from tests.support.waiting import wait_until

MIB = 2**20


@pytest.fixture(scope="module")
def probe():
    with ModelServer() as model, Server(model.environment | {"MATRIX_SETTINGS": "tests.site.probe"}) as server:
        yield server


@pytest.fixture
def http(probe):
    with httpx2.Client(base_url=probe.url, trust_env=False, timeout=60) as client:
        yield client


def open_socket(probe, path, **options):
    return connect(f"ws://127.0.0.1:{probe.port}{path}", proxy=None, max_size=None, **options)


def test_it_runs_on_uvloop_with_a_high_descriptor_limit(probe, http):
    assert http.get("/").json()["loop"] == "uvloop"
    soft, hard = psutil.Process(probe.process.pid).rlimit(psutil.RLIMIT_NOFILE)
    assert soft >= min(hard, limits.MAX_OPEN_FILES)


@pytest.mark.parametrize("size", [0, 99_999, 100_000, MIB, limits.MAX_BODY_BYTES])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_within_the_limit_arrives_whole(http, size, chunked):
    body = random.Random(size).randbytes(size)
    answer = http.post("/", content=iter([body]) if chunked else body).json()
    assert answer["sha256"] == hashlib.sha256(body).hexdigest()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_refused(http, chunked):
    body = bytes(limits.MAX_BODY_BYTES + 1)
    answer = http.post("/api/v1/prompt", content=iter([body]) if chunked else body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (413, "too_large")
    assert http.get("/").status_code == 200


def test_the_refusal_comes_before_the_body(probe):
    with socket.create_connection(("127.0.0.1", probe.port), timeout=30) as client:
        client.sendall(
            b"POST /api/v1/import HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
            b"Content-Length: %d\r\n\r\n" % (limits.MAX_UPLOAD_BYTES + 1)
        )
        assert client.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_upload_may_be_larger_and_is_not_held_in_memory(probe, http):
    def get_peak_memory():
        with open(f"/proc/{probe.process.pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

    before = get_peak_memory()
    answer = http.post("/api/v1/import?x=1", content=(bytes(MIB) for _ in range(200))).json()
    assert answer["sha256"] == hashlib.sha256(bytes(200 * MIB)).hexdigest()
    assert get_peak_memory() - before < 50 * MIB


def test_websocket_messages_are_capped(probe):
    with open_socket(probe, "/echo") as client:
        client.send("x" * limits.MAX_MESSAGE_BYTES)
        assert len(client.recv(30)) == limits.MAX_MESSAGE_BYTES
        with pytest.raises(ConnectionClosed):
            client.send("x" * (limits.MAX_MESSAGE_BYTES + 1))
            client.recv(30)


def test_a_fast_sender_is_held_back_and_loses_nothing(probe):
    messages = [f"{number:04}" * 25_000 for number in range(1000)]
    server = psutil.Process(probe.process.pid)
    before = server.memory_info().rss
    with open_socket(probe, "/echo?2") as client, ThreadPoolExecutor(1) as sender:
        sender.map(client.send, messages)
        received = [client.recv(60)]
        grown = server.memory_info().rss - before
        received += [client.recv(60) for _ in messages[1:]]
    assert received == messages
    assert grown < 40 * MIB


def test_unread_responses_are_evicted_oldest_first(http):
    size = limits.MAX_UNSENT_RESPONSE_BYTES // 4
    with ExitStack() as opened:
        answers = [opened.enter_context(http.stream("GET", f"/large?{size}")) for _ in range(5)]
        with pytest.raises(httpx2.TransportError):
            answers[0].read()
        assert [sum(map(len, answer.iter_bytes())) for answer in answers[1:]] == [size] * 4


def test_the_application_can_cut_off_a_client_that_stops_reading(probe, http):
    with open_socket(probe, "/flood", max_queue=1, close_timeout=0):
        assert wait_until(lambda: http.get("/").json()["events"]) == ["websocket.disconnect"]
