"""The trace page, held against what a scripted model was really given."""

from itertools import groupby

import msgspec
import pytest
from msgspec.structs import replace

from agents.actors import Profile
from agents.admin.model_input import build_input_parts as rebuild_parts
from agents.admin.spans import build_waterfall
from agents.core.registry import registry
from agents.providers.conf import Prices
from agents.testing.model import Call, Fail, Pause, Think
from conversation import traces
from conversation.db.connections import run_in_db
from conversation.entries import Usage
from conversation.frame_data import ContextRecord
from conversation.models import Request
from memory import revising, store
from tests.admin.support import get_detail_url, run_in_thread
from tests.memory.support import build_location
from tests.support.fallbacks import install_fallback

pytestmark = pytest.mark.usefixtures("refunds")


@run_in_thread
def opened(staff, request_key, kind="turn", number=-1):
    """The page with the request's `number`th span of that kind chosen."""
    path = get_detail_url(Request.objects.get(key=request_key))
    spans = [row.span for row in staff.get(path).context["waterfall"].rows]
    chosen = [span for span in spans if (span.kind, span.request_key) == (kind, request_key)][number]
    return staff.get(path, {"span": chosen.id})


def outline(page):
    return [(len(row.indent), row.span.kind, row.span.name, row.span.status) for row in page.context["waterfall"].rows]


def parts_of(page):
    return {part.name: part for part in page.context["panel"]["parts"]}


async def test_the_waterfall_nests_recall_model_calls_tools_and_sub_agents(matrix, superuser_client):
    calls = [Think("Look it up."), Call("desk__find", {"number": 7}), Call("desk__find", {"number": "x"})]
    matrix.model.follow([calls, Call("desk_courier__prompt", {"prompt": "Where?"}), "In Leeds.", "It is in Leeds."])
    turn = await matrix.prompt("desk", "Where is order 7?")
    page = await opened(superuser_client, turn.request_id, "model", 0)
    assert outline(page) == [
        (0, "turn", "desk", "done"),
        (1, "recall", "recall", "done"),
        (1, "model", "scripted", "done"),
        (1, "tool", "find", "done"),
        (1, "tool", "find", "error"),
        (1, "model", "scripted", "done"),
        (1, "tool", "ask desk.courier", "done"),
        (2, "turn", "desk.courier", "done"),
        (3, "recall", "recall", "done"),
        (3, "model", "scripted", "done"),
        (1, "model", "scripted", "done"),
    ]
    assert page.context["panel"]["thinking"] == "Look it up."
    assert [call.frames[0].data["arguments"] for call in page.context["panel"]["calls"]] == [
        {"number": 7},
        {"number": "x"},
    ]
    assert "shipped" in (await opened(superuser_client, turn.request_id, "tool", 0)).text
    assert (await opened(superuser_client, turn.request_id, "tool", 1)).context["panel"]["error"]["code"] == "invalid"
    assert (await opened(superuser_client, turn.request_id)).context["panel"]["reply"] == "It is in Leeds."


def assert_shows_input(page, model_input):
    parts = parts_of(page)
    names = list(parts)
    tools_index = names.index("tools")
    assert "\n\n".join(parts[name].text for name in names[:tools_index]) == model_input.system
    assert [tool["name"] for tool in parts["tools"].items] == [tool.name for tool in model_input.tools]
    displayed = []
    for is_section, group in groupby((parts[name] for name in names[tools_index + 1 :]), lambda part: bool(part.text)):
        if is_section:
            displayed.append("\n\n".join(part.text for part in group))
        else:
            displayed += [line.entry.content for part in group for line in part.items]
    assert displayed == [entry.content for entry in model_input.entries]


@pytest.mark.parametrize(("late", "prompt_format"), [(False, "markdown"), (True, "markdown"), (True, "legacy")])
async def test_each_call_shows_exactly_what_the_model_was_given(matrix, superuser_client, late, prompt_format):
    registry.get("desk").profiles = [Profile("default", late_context=late, format=prompt_format)]
    await matrix.invoke("system.agents.memory", "plan.create", target="desk", title="Move house", steps=[])
    await matrix.prompt("desk", "Hello", new_session=True)
    matrix.model.follow([Call("desk__find", {"number": 7}), "Shipped.", "Goodbye."])
    turn = await matrix.prompt("desk", "Order 7?")
    await matrix.prompt("desk", "Thanks")
    for number, model_input in enumerate(matrix.model.inputs[1:3]):
        page = await opened(superuser_client, turn.request_id, "model", number)
        assert_shows_input(page, model_input)
        names = list(parts_of(page))
        assert (names.index("plan") > names.index("history")) == late


async def test_a_prompt_that_was_sent_again_shows_once(matrix, superuser_client):
    matrix.model.follow([Fail(), "Here now.", "Goodbye."])
    await matrix.prompt("desk", "Hello")
    for prompt in ("Hello", "Thanks"):
        turn = await matrix.prompt("desk", prompt)
        assert_shows_input(await opened(superuser_client, turn.request_id, "model"), matrix.model.inputs[-1])


async def test_a_record_without_a_time_shows_no_time_and_keeps_repeated_prompts(matrix):
    matrix.model.follow([Fail(), "Here now."])
    await matrix.prompt("desk", "Hello")
    turn = await matrix.prompt("desk", "Hello")
    record = dict(turn.frames[-2].data["context"])
    del record["time"]
    record = msgspec.convert(record, ContextRecord)
    parts = await run_in_db(lambda: rebuild_parts(Request.objects.get(key=turn.request_id), record, [], ""))
    assert [part.name for part in parts][-4:] == ["snapshot", "tools", "history", "turn"]


async def test_a_fallback_has_its_own_span_after_the_call_that_failed(matrix, superuser_client, monkeypatch):
    matrix.model.follow([["The parcel is", Fail("Overloaded", 503)]])
    backup = install_fallback(monkeypatch, matrix.model, ["The parcel is in Leeds."])
    turn = await matrix.prompt("desk", "Where?")
    failed, answered = [await opened(superuser_client, turn.request_id, "model", index) for index in (0, 1)]
    assert outline(failed)[2:] == [(1, "model", "scripted", "error"), (1, "model", "backup", "done")]
    assert failed.context["panel"]["error"]["code"] == "model_unavailable"
    assert [page.context["panel"]["reply"] for page in (failed, answered)] == ["The parcel is", " in Leeds."]
    assert_shows_input(answered, backup.inputs[0])
    assert (await opened(superuser_client, turn.request_id)).context["panel"]["reply"] == "The parcel is in Leeds."


async def test_a_fallback_that_fails_too_is_named(matrix, superuser_client, monkeypatch):
    matrix.model.follow([Fail()])
    install_fallback(monkeypatch, matrix.model, [Fail()])
    page = await opened(superuser_client, (await matrix.prompt("desk", "Where?")).request_id)
    assert outline(page)[2:] == [(1, "model", "scripted", "error"), (1, "model", "backup", "error")]


async def test_retracted_text_is_thinking_and_not_reply(matrix, superuser_client):
    matrix.model.follow(["Let me think.</think>Yes."])
    turn = await matrix.prompt("desk", "Shipped?")
    panel = (await opened(superuser_client, turn.request_id, "model")).context["panel"]
    assert (panel["thinking"], panel["reply"]) == ("Let me think.", "Yes.")
    assert (await opened(superuser_client, turn.request_id)).context["panel"]["reply"] == "Yes."


async def test_the_turn_and_the_model_call_show_cached_tokens_and_the_saving(matrix, superuser_client):
    matrix.model.prices = Prices(input=100, cache_read=10)
    matrix.model.follow([["OK.", Usage(10_000, 5, cached_tokens=8000)]])
    turn = await matrix.prompt("desk", "Hello")
    for kind in ("turn", "model"):
        facts = dict((await opened(superuser_client, turn.request_id, kind)).context["panel"]["facts"])
        assert (facts["Cached"], facts["Cache saving"]) == ("8,000", "$0.72")


async def test_trimmed_history_is_left_out_as_it_was_for_the_model(matrix, superuser_client):
    matrix.model.context_tokens, matrix.model.output_tokens = 6000, 500
    for number in range(6):
        turn = await matrix.prompt("desk", f"{number} " + "word " * 400)
    page = await opened(superuser_client, turn.request_id, "model")
    parts = parts_of(page)
    displayed = [line.entry for name in ("history", "turn") for line in parts[name].items]
    assert displayed == [entry for entry in matrix.model.inputs[-1].entries if entry.role != "system"]
    assert "did not fit" in page.text


async def test_memories_show_as_they_were_and_what_became_of_them(matrix, owner, superuser_client):
    here = build_location(owner, "desk")
    unchanged, edited, replaced, forgotten = [await run_in_db(store.save, here, f"Tea note {name}") for name in "abcd"]
    await run_in_db(revising.edit, unchanged, "Tea note a, edited before")
    turn = await matrix.prompt("desk", "Tea note?")
    for words in ("Second wording", "Third wording"):
        await run_in_db(revising.edit, edited, words)
    await run_in_db(store.save, here, "Coffee now", replaces=replaced)
    await run_in_db(revising.forget, forgotten)
    page = await opened(superuser_client, turn.request_id, "model")
    assert {
        item.id: (item.recalled_content, item.change, item.current_content) for item in parts_of(page)["memories"].items
    } == {
        unchanged.pk: ("Tea note a, edited before", "", ""),
        edited.pk: ("Tea note b", "changed", "Third wording"),
        replaced.pk: ("Tea note c", "replaced", "Coffee now"),
        forgotten.pk: ("", "forgotten", ""),
    }
    assert "Tea note d" not in page.text
    assert {(owner.pk, "trace.read"), (owner.pk, "memory.read")} == set(
        await run_in_db(superuser_client.get_access_log)
    )


async def test_memories_and_earlier_messages_need_their_own_permissions(matrix, owner, create_staff):
    await run_in_db(store.save, build_location(owner, "desk"), "Tea is a secret weakness")
    await matrix.prompt("desk", "An earlier confidence")
    turn = await matrix.prompt("desk", "Tea?")
    for more, displayed in {(): [], ("view_memory",): ["weakness"], ("view_session",): ["confidence"]}.items():
        page = await opened(await run_in_db(create_staff, "view_request", *more), turn.request_id, "model")
        assert [word for word in ("weakness", "confidence") if word in page.text] == displayed


async def test_a_failed_call_shows_its_error_its_partial_reply_and_its_input(matrix, superuser_client):
    matrix.model.follow([["Let me", Fail("Out of order", 400)]])
    page = await opened(superuser_client, (await matrix.prompt("desk", "Hello")).request_id, "model")
    assert outline(page)[-1] == (1, "model", "scripted", "error")
    assert "Out of order" in page.text
    assert page.context["panel"]["reply"] == "Let me"
    assert parts_of(page)["turn"].items[0].entry.content == "Hello"


async def test_a_running_turn_and_one_waiting_behind_it_can_be_read(matrix, superuser_client):
    pause = Pause()
    matrix.model.follow([["So far", pause], "OK."])
    running, waiting = [await matrix.send("desk", prompt) for prompt in ("One", "Two")]
    await pause.reached()
    assert outline(await opened(superuser_client, waiting)) == [(0, "turn", "desk", "waiting")]
    assert outline(await opened(superuser_client, running))[0] == (0, "turn", "desk", "running")
    pause.release()
    await matrix.ended(waiting)


async def test_a_long_wait_between_turns_is_left_out_of_the_scale(matrix, owner):
    for _ in range(2):
        await matrix.prompt("desk", "Hello", trace_id="shared")
    trace = await run_in_db(traces.read_trace_frames, owner.pk, "shared")
    hour = 3_600_000
    moved = [replace(frame, ts=frame.ts + hour * (frame.request_id != trace[0].request_id)) for frame in trace]
    drawn = build_waterfall(moved, now=0)
    first, second = (row for row in drawn.rows if row.span.kind == "turn")
    assert (first.pause, second.pause) == (0, second.span.start - first.span.end)
    assert drawn.ms == first.span.ms + second.span.ms
