"""Error codes, retries and timeouts for failed requests and broken streams."""

import socket
from itertools import count

import pytest

from agents.providers import get_provider
from agents.providers.base import ContextOverflow
from agents.testing.model import Pause
from tests.agents.providers.wire import (
    CLOSE_CONNECTION,
    DONE,
    KEY,
    STOP,
    ErrorResponse,
    consume_stream,
    encode_call_chunk,
    encode_chunk,
    encode_event,
)

each_sdk = pytest.mark.parametrize("model", ["openai:test", "anthropic:test"])


def build_error_body(message, **fields):
    return {"error": {"message": message, **fields}}


@each_sdk
@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (400, build_error_body("Too long.", code="context_length_exceeded"), "context_overflow"),
        (400, {"message": "This model's maximum context length is 4096 tokens."}, "context_overflow"),
        (400, build_error_body("No room.", type="exceed_context_size_error"), "context_overflow"),
        (400, build_error_body("prompt is too long: 210000 tokens > 200000 maximum"), "context_overflow"),
        (400, [build_error_body("The input token count exceeds the maximum number of tokens")], "context_overflow"),
        (400, build_error_body("Your credit balance is too low."), "model_quota"),
        (400, {"error": "gemma does not support tools"}, "model_no_tools"),
        (400, build_error_body('"auto" tool choice requires --enable-auto-tool-choice'), "model_no_tools"),
        (400, build_error_body("Something else."), "model_error"),
        (400, [build_error_body("API key not valid. Please pass a valid API key.")], "model_auth"),
        (400, build_error_body("Flagged.", code="bio_policy"), "model_refused"),
        (
            429,
            build_error_body("Request too large for gpt on tokens per min.", code="rate_limit_exceeded"),
            "context_overflow",
        ),
        (401, build_error_body("Bad key."), "model_auth"),
        (402, build_error_body("Pay up."), "model_quota"),
        (404, "404 page not found", "model_not_found"),
        (429, build_error_body("Over quota.", code="insufficient_quota"), "model_quota"),
        (429, build_error_body("Slow down."), "model_rate_limited"),
        (502, "<html>Bad gateway\x00</html>", "model_unavailable"),
        (529, build_error_body("Overloaded", type="overloaded_error"), "model_unavailable"),
    ],
)
async def test_refusals_have_codes(stream_reply, model, status, body, code):
    failure = (await stream_reply(ErrorResponse(status, body), model=model)).error
    assert failure.code == code
    assert isinstance(failure, ContextOverflow) == (code == "context_overflow")
    assert "\x00" not in failure.message


@each_sdk
@pytest.mark.parametrize("status", [400, 401, 200])
async def test_messages_hold_no_keys(stream_reply, model, status):
    body = build_error_body(f"Neither {KEY} nor sk-proj-abc***xyz works.")
    failure = (
        await stream_reply([encode_event(body)] if status == 200 else ErrorResponse(status, body), model=model)
    ).error
    assert KEY not in failure.message
    assert "xyz" not in failure.message
    assert ("Neither" in failure.message) == (status != 401)


@pytest.mark.parametrize("status", [408, 429, 500])
async def test_a_transient_failure_is_retried(stream_reply, server, status):
    outcome = await stream_reply(ErrorResponse(status, build_error_body("Later.")), [encode_chunk(content="Hi"), STOP])
    assert outcome.text == "Hi"
    assert server.bodies[0] == server.bodies[1]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        pytest.param([], "model_interrupted", id="no-finish-reason"),
        pytest.param([encode_chunk(""), DONE], "model_interrupted", id="ollama"),
        pytest.param([CLOSE_CONNECTION], "model_interrupted", id="connection-closed"),
        pytest.param([encode_call_chunk("find", '{"nu')], "model_interrupted", id="half-a-call"),
        pytest.param([b'data: {"choi'], "model_interrupted", id="half-an-event"),
        pytest.param([b"data: nonsense\n\n", STOP], "model_interrupted", id="not-json"),
        pytest.param([b"data: " + b"[" * 100_000 + b"\n\n"], "model_interrupted", id="deep-json"),
        pytest.param(
            [encode_event(build_error_body("Upstream died.", code=502))], "model_unavailable", id="openrouter"
        ),
        pytest.param([encode_chunk("error"), DONE], "model_error", id="finish-error"),
        pytest.param([encode_chunk("content_filter"), DONE], "model_refused", id="filtered"),
        pytest.param([b'error: {"type": "exceed_context_size_error"}\n\n'], "context_overflow", id="llama"),
    ],
)
async def test_a_broken_stream_keeps_its_text_and_is_not_retried(stream_reply, server, ending, code):
    outcome = await stream_reply([encode_chunk(content="So far"), *ending])
    assert (outcome.text, outcome.error.code) == ("So far", code)
    assert len(server.bodies) == 1


async def test_text_in_the_same_read_as_an_error_is_kept(stream_reply):
    outcome = await stream_reply([encode_chunk(content="So far") + encode_event(build_error_body("Died."))])
    assert (outcome.text, outcome.error.code) == ("So far", "model_error")


async def test_an_error_body_with_status_200_is_an_error(stream_reply):
    outcome = await stream_reply(ErrorResponse(200, build_error_body("No room.", type="exceed_context_size_error")))
    assert outcome.error.code == "context_overflow"


async def test_an_endless_event_is_refused(stream_reply, monkeypatch):
    monkeypatch.setattr("agents.providers.sse.MAX_EVENT_BYTES", 1000)
    outcome = await stream_reply([b"data: ", b"x" * 40_000, Pause()])
    assert "too large" in outcome.error.message


@pytest.mark.parametrize("earlier_writes", [[], [encode_chunk(content="So far")]])
async def test_an_idle_stream_times_out(stream_reply, settings, earlier_writes):
    settings.MATRIX = {"MODEL_SILENCE_SECONDS": 0.3}
    outcome = await stream_reply([*earlier_writes, Pause()])
    assert outcome.error.code == "model_timeout"


@each_sdk
async def test_a_refused_connection_is_reported_as_unreachable(server, monkeypatch, model):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        for variable in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
        assert (await consume_stream(get_provider(model))).error.code == "model_unreachable"


@each_sdk
async def test_a_request_that_times_out_is_not_retried(stream_reply, server, settings, model):
    settings.MATRIX = {"MODEL_SILENCE_SECONDS": 1}
    assert (await stream_reply([Pause()], model=model)).error.code == "model_timeout"
    assert len(server.bodies) == 1


@pytest.mark.parametrize("keep_alive", [b": PROCESSING\n\n", encode_event({"type": "ping"})])
async def test_keep_alives_alone_do_not_hold_a_stream_open_for_ever(stream_reply, monkeypatch, keep_alive):
    monkeypatch.setattr("agents.providers.remote.monotonic", count(step=100).__next__)
    assert (await stream_reply([*[keep_alive] * 500, encode_chunk(content="Late"), STOP])).error.code == "model_timeout"
