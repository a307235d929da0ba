"""The time in the model's input, and recovery from rejected input, failed calls and untagged reasoning."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from agents.actors import Actor, Budget, Profile, op
from agents.providers.base import ProviderError
from agents.testing.model import Call, Fail, Stop, Think
from agents.turns.summaries import INSTRUCTIONS, extend_summary
from conversation.db.connections import run_in_db
from conversation.entries import Entry
from conversation.models import Session, SessionState
from conversation.transcript import NewMessage, append_messages
from tests.agents.turns.helpers import AGENTS_MOUNT, assert_raises_code, count_rows, get_input_messages, load_transcript

pytestmark = pytest.mark.usefixtures("plain_actor")
KIRITIMATI = "Pacific/Kiritimati"


def get_input_text(model_input):
    return "\n".join([model_input.system, *(entry.content for entry in model_input.entries)])


def estimate_input_tokens(model_input):
    return len(get_input_text(model_input)) // 4


async def resume_turn(matrix, turn):
    return await matrix.ended((await matrix.invoke(AGENTS_MOUNT, "$resume", requestId=turn.request_id))["requestId"])


async def test_the_system_prompt_has_the_users_date_and_time(matrix):
    before = datetime.now(ZoneInfo(KIRITIMATI))
    await matrix.prompt("plain", "How many days until 3 February?", time_zone=KIRITIMATI)
    timestamps = (before, datetime.now(before.tzinfo))
    system = matrix.model.inputs[0].system
    assert any(f"{timestamp:%A, %Y-%m-%d %H:%M} ({KIRITIMATI}, UTC+14:00)" in system for timestamp in timestamps)


async def test_the_default_zone_is_djangos_current_one(matrix, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    await matrix.prompt("plain", "Hi")
    with timezone.override("Asia/Tokyo"):
        await matrix.prompt("plain", "Hi")
    assert ["Europe/Berlin" in model_input.system for model_input in matrix.model.inputs] == [True, False]
    assert "Asia/Tokyo" in matrix.model.inputs[1].system


@pytest.mark.parametrize("name", ["Mars/Olympus", "Europe", "../../etc/passwd", "/etc/localtime", "zone.tab", 7])
async def test_an_unknown_zone_is_refused(matrix, name):
    with assert_raises_code("invalid") as exc_info:
        await matrix.send("plain", "Hi", time_zone=name)
    assert "timeZone" in exc_info.value.message


async def test_the_zone_reaches_a_sub_agent_a_retry_and_a_regenerated_turn(matrix):
    type("Helper", (Actor,), {"mount": "plain.helper", "promptable": True})
    matrix.model.follow([Fail(), Call("plain_helper__prompt", {"prompt": "When?"}), "Now.", "Now.", "Again."])
    turn = await resume_turn(matrix, await matrix.prompt("plain", "When?", time_zone=KIRITIMATI))
    await matrix.ended((await matrix.invoke(AGENTS_MOUNT, "$regenerate", requestId=turn.request_id))["requestId"])
    assert [KIRITIMATI in get_input_text(model_input) for model_input in matrix.model.inputs] == [True] * 5


async def test_per_turn_sections_follow_the_history_once_it_is_long_enough_to_cache(matrix):
    for prompt in ("Hi", "word " * 200, "Next"):
        await matrix.prompt("plain", prompt)
    assert ["date and time" in model_input.system for model_input in matrix.model.inputs] == [True, True, False]
    assert "date and time" in matrix.model.inputs[-1].entries[-2].content


@pytest.mark.parametrize("error_message", ["The model is loaded with context length of only 5000 tokens.", "Zu lang."])
async def test_a_session_stays_usable_when_the_window_is_smaller_than_configured(matrix, plain_actor, error_message):
    plain_actor.profiles = (Profile("default", budget=Budget(steps=1)),)
    matrix.model.follow(
        lambda model_input: Fail(error_message, 400) if estimate_input_tokens(model_input) > 5000 else "OK."
    )
    turns = [await matrix.prompt("plain", f"Turn {number}. " + "word " * 800) for number in range(30)]
    assert {turn.text for turn in turns} == {"OK."}
    assert len(matrix.model.inputs) == 31  # one retry, after which the accepted size is reused
    assert "Turn 28." in get_input_text(matrix.model.inputs[-1])


async def test_a_session_that_fills_a_huge_window_can_still_make_tool_calls(matrix):
    matrix.model.context_tokens = 1_000_000
    session = await run_in_db(Session.objects.get, key=(await matrix.prompt("plain", "Hi")).session_id)
    history = [
        NewMessage(Entry(role, f"{n} " + "word " * 6000), f"r{n}") for n in range(50) for role in ("user", "assistant")
    ]
    await run_in_db(append_messages, session, history)
    matrix.model.follow([Call("repl", {"source": "1"}), Call("repl", {"source": "2"}), "Done."])
    assert (await matrix.prompt("plain", "Go on")).text == "Done."


async def test_a_session_stays_usable_after_the_server_rejects_a_message(matrix):
    matrix.model.follow(lambda model_input: Fail("No.", 400) if "forbidden" in get_input_text(model_input) else "OK.")
    prompts = ["Hello", "A forbidden word", "Hello again", "And again"]
    assert [(await matrix.prompt("plain", prompt)).phase for prompt in prompts] == ["done", "error", "done", "done"]


async def test_resuming_before_any_text_resends_the_prompt(matrix):
    matrix.model.follow([Fail(), [Think("Hm."), Fail()], "Four.", "Welcome."])
    turn = await resume_turn(matrix, await resume_turn(matrix, await matrix.prompt("assistant", "Two and two?")))
    assert (turn.text, turn.frames[1].data["memories"]) == ("Four.", [])
    assert [get_input_messages(model_input) for model_input in matrix.model.inputs] == [[("user", "Two and two?")]] * 3
    await matrix.prompt("assistant", "Thanks")
    assert get_input_messages(matrix.model.inputs[-1]) == [
        ("user", "Two and two?"),
        ("assistant", "Four."),
        ("user", "Thanks"),
    ]


async def test_regenerating_a_retried_turn_withdraws_the_retrys_approval(matrix):
    type("Till", (Actor,), {"mount": "till", "pay": op(name="pay", approval=True)(lambda self, ctx: "Paid.")})
    matrix.model.follow([Fail(), Call("till__pay"), "Please confirm.", "Nothing to pay."])
    first = await matrix.prompt("till", "Pay")
    [call] = (await resume_turn(matrix, first)).calls
    await matrix.ended((await matrix.invoke(AGENTS_MOUNT, "$regenerate", requestId=first.request_id))["requestId"])
    with assert_raises_code("conflict"):
        await matrix.decide(call["approvalId"])


async def test_resuming_twice_sends_one_continuation_note(matrix):
    matrix.model.follow([["One", Fail()], Fail(), " two."])
    await resume_turn(matrix, await resume_turn(matrix, await matrix.prompt("plain", "Count")))
    assert [role for role, _ in get_input_messages(matrix.model.inputs[-1])] == ["user", "assistant", "system"]


async def test_reasoning_without_an_opening_tag_is_not_in_the_stored_reply(matrix):
    matrix.model.follow([["Let me see. ", Call("repl", {"source": "1"})], "Two and 😀 two.</think>Four."])
    turn = await matrix.prompt("plain", "Two and two?")
    assert turn.text == turn.frames[-1].data["text"] == "Let me see. Four."
    assert (await load_transcript(turn.session_id))[-1] == ("assistant", "Four.")
    assert (await matrix.ended(turn.request_id)).frames == turn.frames


async def summarize_whole_session(turn):
    session = await run_in_db(Session.objects.get, key=turn.session_id)
    await extend_summary(session.pk, 100_000, "")


async def test_the_summary_input_includes_tool_calls(matrix):
    type("Post", (Actor,), {"mount": "post", "ship": op(name="ship")(lambda self, ctx, address: "ok")})
    matrix.model.follow([Call("post__ship", {"address": "4 Elm Row"}), "Sent.", "A summary."])
    await summarize_whole_session(await matrix.prompt("post", "Ship it home"))
    assert 'post__ship with {"address": "4 Elm Row"}' in get_input_text(matrix.model.inputs[-1])


async def test_a_truncated_summary_is_not_stored(matrix):
    matrix.model.follow(["OK.", ["They said", Stop("length")], "They said hello."])
    turn = await matrix.prompt("plain", "Hello")
    with pytest.raises(ProviderError, match="output limit"):
        await summarize_whole_session(turn)
    assert await count_rows(SessionState, key="summary") == 0
    await summarize_whole_session(turn)
    assert await count_rows(SessionState, key="summary", value__contains="They said hello.") == 1


async def test_a_summary_takes_smaller_batches_when_the_window_is_smaller_than_configured(matrix):
    turns = [await matrix.prompt("plain", f"Turn {number}. " + "word " * 800) for number in range(10)]
    matrix.model.follow(
        lambda model_input: Fail("Zu lang.", 400) if estimate_input_tokens(model_input) > 3000 else "A summary."
    )
    await summarize_whole_session(turns[0])
    accepted_inputs = [
        model_input
        for model_input in matrix.model.inputs
        if model_input.system[:20] == INSTRUCTIONS[:20] and estimate_input_tokens(model_input) <= 3000
    ]
    assert all(f"Turn {number}." in "".join(map(get_input_text, accepted_inputs)) for number in range(10))
