"""Profiles, budgets, and sessions that exceed the context window."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.actors import Actor, Budget, Profile, op
from agents.core import page_context
from agents.models import DailyBudget, StoredProfile
from agents.providers.base import ModelInput
from agents.providers.conf import Prices
from agents.testing.model import Call, Fail, find_input_error
from agents.turns.prompt.window import find_history_start
from conversation.db.connections import execute_sql, run_in_db
from conversation.entries import Entry, ToolCall, ToolResult, Usage
from conversation.models import DailyUsage, Message, Request, SessionState
from conversation.tail import Tail
from conversation.transcript import build_message_rows
from tests.agents.turns.helpers import AGENTS_MOUNT, assert_raises_code, count_rows, get_input_messages, wait_until

pytestmark = pytest.mark.usefixtures("plain_actor")


def estimate_input_tokens(model_input):
    return len(model_input.system) // 3 + sum(entry.tokens for entry in model_input.entries)


async def test_a_stored_profile_applies_only_to_its_listed_actors(matrix):
    await run_in_db(
        StoredProfile.objects.create, key="pirate", actors=["plain"], system_prompt="Arr.", tools="none", format="edn"
    )
    await matrix.prompt("plain", "Hi", profile_key="pirate")
    assert "Arr." in matrix.model.inputs[0].system and ":mount" in matrix.model.inputs[0].system
    assert not matrix.model.inputs[0].tools
    with assert_raises_code("unknown_profile"):
        await matrix.send("assistant", "Hi", profile_key="pirate")


async def test_an_actor_lists_the_profiles_that_callers_may_choose(matrix, plain_actor):
    plain_actor.profiles = ("explain", "propose")
    assert (await matrix.prompt("plain", "Hi")).frames[0].data["profileKey"] == "explain"
    with assert_raises_code("unknown_profile"):
        await matrix.send("plain", "Hi", profile_key="default")


@pytest.mark.parametrize("late_context", [False, True])
async def test_page_context_reaches_the_model_and_late_context_leaves_the_system_prompt_unchanged(
    matrix, plain_actor, owner, outsider, late_context
):
    plain_actor.profiles = (Profile("default", late_context=late_context),)
    for order in (123, 456):
        await matrix.prompt("plain", "Hi", page_context=page_context.sign_values(owner, {"order": order}))
    first, second = matrix.model.inputs
    assert (first.system == second.system) == late_context
    assert "456" in (second.entries[-2].content if late_context else second.system)
    with assert_raises_code("invalid"):
        await matrix.send("plain", "Hi", page_context=page_context.sign_values(outsider, {"order": 1}))


async def test_unchanged_sections_are_stored_once(matrix):
    await matrix.prompt("plain", "Hi")
    state_count = await count_rows(SessionState)
    turn = await matrix.prompt("plain", "Hi")
    assert await count_rows(SessionState) == state_count
    assert await count_rows(SessionState, key__in=turn.frames[-2].data["context"]["states"]) == state_count - 1


async def test_usage_is_stored_per_turn_and_per_day(matrix):
    matrix.model.prices = Prices(input=1, output=2)
    matrix.model.follow([[Call("repl", {"source": "1"}), Usage(1000, 100)], ["Done.", Usage(2000, 200)]])
    usage = (await matrix.prompt("plain", "Hi")).frames[-1].data["usage"]
    assert usage == {"inputTokens": 3000, "outputTokens": 300, "cost": pytest.approx(0.0036)}
    for model in (Request, DailyUsage):
        assert await count_rows(model, input_tokens=3000, output_tokens=300, cost__gt=0.0035) == 1


@pytest.mark.parametrize(
    ("budget", "code"), [(Budget(steps=2), "step_limit"), (Budget(tokens=10_000), "budget_exceeded")]
)
async def test_a_turn_stops_at_its_budget_and_the_session_stays_usable(matrix, plain_actor, budget, code):
    plain_actor.profiles = (Profile("default", budget=budget),)
    matrix.model.follow([*[[Call("repl", {"source": "1"}), Usage(5000, 10)]] * 2, "Fine."])
    assert (await matrix.prompt("plain", "Loop")).error_code == code
    assert (await matrix.prompt("plain", "Again")).text == "Fine."


async def test_the_daily_budget_is_enforced_before_the_model_call(matrix, owner, outsider, override_matrix_settings):
    override_matrix_settings(DAILY_TOKENS=100)
    matrix.model.follow(lambda model_input: ["OK.", Usage(90, 10)])
    turn = await matrix.prompt("plain", "Hi")
    await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId=turn.session_id)
    assert (await matrix.prompt("plain", "Hi")).error_code == "budget_exceeded"
    assert len(matrix.model.inputs) == 1
    assert (await matrix.acting_as(outsider.user).prompt("plain", "Hi")).phase == "done"
    await run_in_db(DailyBudget.objects.create, user=owner.user, tokens=1000)
    assert (await matrix.prompt("plain", "Hi")).phase == "done"


async def test_a_long_session_sends_its_latest_turns_and_a_summary(matrix):
    matrix.model.context_tokens = 4000
    matrix.model.follow(lambda model_input: "They counted." if "summary" in model_input.system[:40] else "OK.")
    turns = [await matrix.prompt("plain", f"Turn {number}. " + "word " * 200) for number in range(12)]
    notices = [[frame.data["notice"] for frame in turn.frames if frame.kind == "system"] for turn in turns]
    assert (notices[0], notices[-1]) == ([], ["history_trimmed"])
    assert all(
        estimate_input_tokens(model_input) < 4000 and model_input.entries[0].role == "user"
        for model_input in matrix.model.inputs
    )
    assert await count_rows(Message) == 24
    await wait_until(lambda: execute_sql("SELECT 1 FROM procrastinate_jobs WHERE task_name = 'matrix.summarize'"))
    await matrix.run_jobs()
    assert any("Turn 0." in model_input.entries[0].content for model_input in matrix.model.inputs[12:])
    await matrix.prompt("plain", "And now?")
    assert "They counted." in matrix.model.inputs[-1].system


async def test_an_overflow_is_retried_shorter_until_no_history_is_left(matrix):
    for _ in range(6):
        await matrix.prompt("plain", "word " * 500)
    overflow = Fail("prompt is too long", 400)
    matrix.model.follow([overflow, "Fits."])
    assert (await matrix.prompt("plain", "Hi")).text == "Fits."
    refused_input, retried = matrix.model.inputs[-2:]
    assert estimate_input_tokens(retried) < 0.7 * estimate_input_tokens(refused_input)
    matrix.model.follow(lambda model_input: overflow)
    assert (await matrix.prompt("plain", "Again")).error_code == "context_overflow"
    assert [entry.content for entry in matrix.model.inputs[-1].entries if entry.role != "system"] == ["Again"]
    assert len(matrix.model.inputs) <= 13


async def test_a_turn_that_exceeds_the_window_keeps_calls_and_results_together(matrix):
    type("Reader", (Actor,), {"mount": "reader", "read": op(name="read")(lambda self, ctx: "page " * 500)})
    matrix.model.context_tokens = 4000
    matrix.model.follow([*[Call("reader__read")] * 8, "Read.", "Next."])
    assert (await matrix.prompt("reader", "Read it all")).text == "Read."
    assert (await matrix.prompt("reader", "Next")).text == "Next."
    assert max(map(estimate_input_tokens, matrix.model.inputs)) < 4000


async def test_a_prompt_larger_than_the_window_is_rejected_and_the_session_stays_usable(matrix):
    matrix.model.context_tokens = 2000
    assert (await matrix.prompt("plain", "word " * 5000)).error_code == "too_large"
    assert (await matrix.prompt("plain", "Shorter")).phase == "done"
    assert [message for message in get_input_messages(matrix.model.inputs[0]) if message[0] != "system"] == [
        ("user", "Shorter")
    ]


@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 3)), max_size=30), st.integers(-100, 4000))
def test_the_window_is_whole_turns_that_fit(turns, available_tokens):
    entries = []
    for length, call_count in turns:
        entries.append(Entry("user", "x" * length))
        for number in map(str, range(call_count)):
            entries.append(Entry.from_parts("assistant", [ToolCall(number, "tool", "{}")]))
            entries.append(Entry.from_parts("tool", [ToolResult(number, "y" * length)]))
    tail = Tail(0, [row.offset for row in build_message_rows(entries)], [], entries, {})
    window = entries[find_history_start(tail, available_tokens, 4000) :]
    assert sum(entry.tokens for entry in window) <= max(available_tokens, 0)
    assert not find_input_error(ModelInput("", window))
    assert window == entries if tail.end <= available_tokens else not window or window[0].role == "user"
