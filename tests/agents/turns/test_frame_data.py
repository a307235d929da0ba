"""The typed structs for frame data match the JSON that turns produce."""

from typing import get_args

import msgspec
import pytest

from agents.actors import Actor, op
from agents.testing.model import Call, Fail, Pause, Think, Usage
from conversation.frame_data import DATA_TYPES, AnyNotice, DoneData, ErrorData, FrameData, Notice
from conversation.frames import ActivityFrame, get_reply_text
from tests.agents.turns.helpers import AGENTS_MOUNT
from tests.support.fallbacks import install_fallback

USAGE = {"inputTokens": 3, "outputTokens": 1, "cost": 0}
CONTEXT_WITHOUT_TIME = {"states": ["context:1"], "after": 0, "messages": 1, "late": False}


@pytest.fixture
def shop():
    class Shop(Actor):
        mount = "shop"
        promptable = True

        @op
        def ping(self, ctx) -> None:
            pass

        @op(approval=True)
        def refund(self, ctx) -> str:
            return "Refunded."


def assert_round_trip(frame):
    """Check that `frame.data` is plain JSON, and that its struct drops no key and adds none."""
    encoded = msgspec.json.encode(frame.data)
    decoded = msgspec.json.decode(encoded, type=DATA_TYPES[frame.kind, frame.phase], strict=True)
    assert decoded == frame.typed_data
    assert msgspec.json.decode(msgspec.json.encode(decoded)) == frame.data
    if isinstance(decoded, FrameData):
        assert (decoded.kind, decoded.phase) == (frame.kind, frame.phase)


async def test_every_frame_type_decodes_strictly_and_encodes_back_equal(matrix, shop, monkeypatch):
    calls = [Call("shop__ping", {}), Call("shop__missing", {}), Call("shop__refund", {})]
    matrix.model.follow([[Think("Hm."), *calls, Usage(9, 2, cached_tokens=4)], "Waiting. " + "word " * 500])
    with_tools = await matrix.prompt("shop", "Refund me")

    matrix.model.follow([["So far", pause := Pause()]])
    request_id = await matrix.send("shop", "Go on")
    await pause.reached()
    await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=request_id)
    cancelled = await matrix.ended(request_id)

    matrix.model.follow([Fail("The maximum context length is exceeded", 400), Fail("Bad key", 401)])
    failed = await matrix.prompt("shop", "Again")

    matrix.model.follow([Fail()])
    install_fallback(monkeypatch, matrix.model, ["Let me think.</think>Yes."])
    with_fallback = await matrix.prompt("shop", "Shipped?")

    frames = [frame for turn in (with_tools, cancelled, failed, with_fallback) for frame in turn.frames]
    assert {(frame.kind, frame.phase) for frame in frames} == DATA_TYPES.keys()
    assert {type(frame.notice) for frame in frames if frame.notice} == set(get_args(AnyNotice))
    for frame in frames:
        assert_round_trip(frame)

    common_keys = {"target", "op", "callId", "arguments", "ok"}
    assert [call.keys() - common_keys for call in with_tools.calls] == [{"result"}, {"error"}, {"approvalId"}]
    assert with_tools.calls[0]["result"] is None
    assert with_tools.frames[-1].data["usage"].keys() == {*USAGE, "cachedTokens", "cacheSaving"}
    assert with_fallback.frames[-1].data["usage"].keys() == USAGE.keys()
    assert [list(turn.frames[-1].data) for turn in (with_tools, cancelled, failed)] == [
        ["text", "usage"],
        ["context", "text", "usage"],
        ["context", "text", "usage", "code", "message"],
    ]


def test_a_stored_context_record_without_time_decodes():
    data = {"context": CONTEXT_WITHOUT_TIME, "text": "", "usage": USAGE}
    assert_round_trip(ActivityFrame(seq=1, ts=0, kind="system", phase="cancelled", data=data))


def test_an_unknown_notice_decodes_to_the_base_class():
    token = ActivityFrame(seq=1, ts=0, kind="llm", phase="token", data="Hi.")
    notice = ActivityFrame(seq=2, ts=0, kind="system", phase="output", data={"notice": "newer", "characters": 1})
    assert (type(notice.notice), get_reply_text([token, notice])) == (Notice, "Hi.")


def test_get_data_rejects_the_type_of_another_phase():
    frame = ActivityFrame(seq=1, ts=0, kind="prompt", phase="done", data={"text": "Hi.", "usage": USAGE})
    assert frame.get_data(DoneData).text == "Hi."
    with pytest.raises(TypeError, match="has DoneData, not ErrorData"):
        frame.get_data(ErrorData)
