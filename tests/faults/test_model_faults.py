"""Model failures, against a server that has secrets in its environment and logs at DEBUG level."""

import json
from contextlib import closing

import pytest
from aiohttp import web

from agents.testing.model import Call, Fail, Pause, Stop
from conversation.entries import Usage
from tests.faults.helpers import enqueue_prompt, get_health, get_outcome, get_transcript, read_frames, start_turn
from tests.support.server import Server
from tests.support.waiting import wait_until

MODEL_KEY, DATABASE_PASSWORD, REDIS_PASSWORD, SECRET_KEY = (f"hush-{name}-" * 8 for name in "abcd")


@pytest.fixture(scope="module")
def server(with_redis):
    env = {
        "OPENAI_API_KEY": MODEL_KEY,
        "DATABASE_URL": f"{with_redis.postgres.url}&password={DATABASE_PASSWORD}",
        "REDIS_URL": with_redis.redis.url.replace("//", f"//nobody:{REDIS_PASSWORD}@"),  # which Redis refuses
        "MATRIX_SECRET_KEY": SECRET_KEY,
        "MATRIX_MODEL_SILENCE_SECONDS": "1",
        "MATRIX_LOG_LEVEL": "DEBUG",
    }
    with closing(Server(with_redis.env | env, arguments=["--access-log"])) as debug_server:
        yield debug_server.start()


def build_handler(body, status=200, content_type="text/event-stream"):
    async def handle_request(request):
        return web.Response(body=body, status=status, content_type=content_type, headers={"retry-after-ms": "1"})

    return handle_request


FAULTS = {
    "429": (build_handler(b'{"error": {"message": "Slow down."}}', 429), "model_rate_limited", ""),
    "500": (build_handler(b"<h1>Oops</h1>", 500, "text/html"), "model_unavailable", ""),
    "an empty body": (build_handler(b""), "model_", ""),
    "an HTML page": (build_handler(b"<h1>Welcome</h1>", 200, "text/html"), "model_", ""),
    "bytes": (build_handler(b"data: \xff\x00\xfe{[\n\n" * 3), "model_", ""),
    "other JSON": (build_handler(b'data: {"choices": [{"delta": 7}]}\n\ndata: [null]\n\n'), "model_", ""),
    "silence": (["Half", Pause()], "model_timeout", "Half"),
    "a truncated stream": (["Half", Call("plain__act", '{"mark": "ne'), Stop(None)], "model_interrupted", "Half"),
    "an error in the stream": (["Half", Fail()], "model_unavailable", "Half"),
    "unstorable text": (["a\x00b\ud800"], "done", "a\ufffdb\ufffd"),
    "out-of-range usage": (["Whole.", Usage(2**40, -5)], "done", "Whole."),
}


@pytest.mark.parametrize(("fault", "code", "text"), FAULTS.values(), ids=FAULTS)
def test_model_fault_ends_the_turn_keeps_its_text_and_leaves_the_session_usable(server, user, model, fault, code, text):
    client = user.open_client(server)
    started = start_turn(client, model.register_handler(fault) if callable(fault) else model.register_replies(fault))
    actual_code, actual_text = get_outcome(read_frames(client, started))
    assert (actual_code[: len(code)], actual_text) == (code, text)
    assert [content for role, content in get_transcript(client, started) if role == "assistant"] == (
        [text] if text else []
    )
    assert get_outcome(read_frames(client, enqueue_prompt(client, started))) == ("done", "OK.")


def test_secrets_appear_in_no_log_frame_or_error(server, user, model):
    client, outputs = user.open_client(server), []
    body_with_key = json.dumps({"error": {"message": f"The key {MODEL_KEY} is no good."}}).encode()
    faults = [build_handler(body_with_key, status) for status in (400, 401, 403, 500)] + [
        build_handler(b"data: %s\n\n" % body_with_key)
    ]
    for fault in faults:
        frames = read_frames(client, start_turn(client, model.register_handler(fault)))
        assert frames[-1]["phase"] == "error"
        outputs.append(frames)
    with server.client(token=f"{user.token}x") as unauthenticated_client:
        outputs.append(unauthenticated_client.get("/sessions", params={"token": user.token}).json())
    outputs += [client.get("/me").json(), client.items("/tokens"), user.open_inbox(client).call("plain", "nothing")]
    wait_until(lambda: get_health(server) == (200, "degraded"))

    assert "GET /api/v1/sessions 401" in server.log
    assert any("model_auth" in line and outputs[1][0]["traceId"] in line for line in server.log.splitlines())
    for secret in ("hush-", user.token):
        assert secret not in json.dumps(outputs)
        assert secret not in server.log
