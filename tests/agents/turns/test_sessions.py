"""Session behaviour: admission, ordering, cancellation, limits, forks and deletion."""

import asyncio

import pytest
from django.db import IntegrityError, transaction

from agents import client, retention, signals
from agents.actors import Context
from agents.core.threads import run_sync
from agents.dispatch.dispatcher import dispatch_op, to_public_error
from agents.testing.model import Pause, Stop
from conversation.db.connections import execute_sql, run_in_db
from conversation.models import FrameRow, Message, Request, Session, SessionState
from tests.agents.turns.helpers import (
    AGENTS_MOUNT,
    assert_raises_code,
    count_rows,
    get_input_messages,
    load_transcript,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("plain_actor")


async def test_repeating_a_request_id_returns_the_first_request(matrix, override_matrix_settings):
    override_matrix_settings(PROMPTS_PER_MINUTE=1)
    first = await matrix.invoke("plain", "$prompt", prompt="one", requestId="r", blocking=True)
    repeated = await matrix.invoke("plain", "$prompt", prompt="two", requestId="r", newSession=True, blocking=True)
    assert repeated == first
    assert (await count_rows(Request), await count_rows(Session), len(matrix.model.inputs)) == (1, 1, 1)


@pytest.mark.parametrize(
    ("target", "fields", "code"),
    [
        ("nobody", {}, "unknown_target"),
        ("plain", {"profile_key": "nope"}, "unknown_profile"),
        ("plain", {"activity_to": ["nobody"]}, "unknown_target"),
        ("plain", {"activity_to": ["inbox.0.abc"]}, "unknown_target"),
        ("plain", {"session_id": "a\x00b"}, "invalid"),
        ("plain", {"page_context": "forged"}, "invalid"),
    ],
)
async def test_a_refused_prompt_stores_nothing(matrix, target, fields, code):
    with assert_raises_code(code):
        await matrix.send(target, "Hi", **fields)
    assert await count_rows(Session) == 0


async def test_a_session_keeps_its_target_and_profile(matrix):
    await matrix.prompt("plain", "Hi", session_id="s", profile_key="explain")
    for target, profile in (("system.registry", None), ("plain", "default")):
        with assert_raises_code("conflict"):
            await matrix.send(target, "Hi", session_id="s", profile_key=profile)
    assert (await matrix.prompt("plain", "Hi", session_id="s")).frames[0].data["profileKey"] == "explain"


async def test_another_principal_gets_a_session_of_their_own(matrix, outsider):
    private_turn = await matrix.prompt("assistant", "My locker code is 4821.", session_id="s")
    for other in (matrix.acting_as(outsider.user), matrix.acting_as(matrix.user, "elsewhere")):
        for fields in ({"session_id": "s"}, {}):
            await other.prompt("assistant", "What is my locker code?", **fields)
            assert "4821" not in repr(matrix.model.inputs[-1])
        assert (await other.invoke(AGENTS_MOUNT, "$traceQuery", traceId=private_turn.frames[0].trace_id))[
            "frames"
        ] == []
        with assert_raises_code("not_found"):
            await other.invoke(AGENTS_MOUNT, "$cancel", requestId=private_turn.request_id)


async def test_waiting_prompts_run_in_arrival_order_and_a_cancelled_one_is_skipped(matrix):
    matrix.model.follow([[pause := Pause(), "1"], "3", "4"])
    request_ids = [await matrix.send("plain", text, session_id="s") for text in ("one", "two", "three", "four")]
    await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=request_ids[1])
    assert (await matrix.ended(request_ids[1])).phases == ["accepted", "cancelled"]
    pause.release()
    await matrix.ended(request_ids[3])
    assert [content for _, content in await load_transcript("s")] == ["one", "1", "three", "3", "four", "4"]


async def test_cancel_keeps_the_partial_reply_and_resume_continues_it_once(matrix):
    matrix.model.follow([["Half of", pause := Pause()], " it."])
    request_id = await matrix.send("plain", "Tell me", session_id="s")
    await pause.reached()
    await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=request_id)
    cancelled = await matrix.ended(request_id)
    assert (cancelled.phase, cancelled.text) == ("cancelled", "Half of")
    assert cancelled.frames[-1].data["usage"]["outputTokens"] > 0
    first_result, second_result = [await matrix.invoke(AGENTS_MOUNT, "$resume", requestId=request_id) for _ in range(2)]
    resumed = await matrix.ended(first_result["requestId"])
    assert first_result == second_result and resumed.frames[0].resume_id == request_id
    assert get_input_messages(matrix.model.inputs[1])[:2] == [("user", "Tell me"), ("assistant", "Half of")]
    with assert_raises_code("conflict"):
        await matrix.invoke(AGENTS_MOUNT, "$resume", requestId=resumed.request_id)


async def test_a_stream_without_a_finish_reason_is_an_error_that_keeps_its_text(matrix):
    matrix.model.follow([["Half of", Stop()], "Fine."])
    assert (await matrix.prompt("plain", "Hi", session_id="s")).phase == "error"
    assert await load_transcript("s") == [("user", "Hi"), ("assistant", "Half of")]
    assert (await matrix.prompt("plain", "Again")).phase == "done"


async def test_nul_and_lone_surrogates_are_replaced(matrix):
    matrix.model.follow(["c\x00d"])
    await matrix.prompt("assistant", "a\x00b\ud800", session_id="s")
    assert await load_transcript("s") == [("user", "a\ufffdb\ufffd"), ("assistant", "c\ufffdd")]


async def test_a_replay_equals_the_live_stream_and_an_ended_request_is_packed(matrix):
    matrix.model.follow([["One two", pause := Pause(), " three"]])
    request_id = await matrix.send("plain", "Hi")
    live_task = asyncio.create_task(matrix.ended(request_id))
    await wait_until(FrameRow.objects.exists)
    pause.release()
    assert (await live_task).frames == (await matrix.ended(request_id)).frames
    assert await count_rows(FrameRow) == 0


async def test_deleting_a_session_cancels_its_turns_and_removes_its_rows(matrix):
    matrix.model.follow([["Half", pause := Pause()]])
    end_tasks = [asyncio.create_task(matrix.ended(await matrix.send("plain", "Hi", session_id="s"))) for _ in range(2)]
    await pause.reached()
    await asyncio.sleep(0.1)
    await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId="s")
    assert [(await end_task).phase for end_task in end_tasks] == ["cancelled", "cancelled"]
    assert [await count_rows(model) for model in (Session, Request, Message, FrameRow, SessionState)] == [0] * 5


async def test_prompts_over_a_limit_are_rejected_and_not_stored(matrix, override_matrix_settings):
    override_matrix_settings(TURNS_PER_USER=2, PROMPTS_PER_MINUTE=3)
    matrix.model.follow(lambda model_input: Pause())
    with assert_raises_code("too_large"):
        await matrix.send("plain", "x" * 200_001)
    for session_id in ("a", "b"):
        await matrix.send("plain", "Hi", session_id=session_id)
    with assert_raises_code("rate_limited") as concurrency_error:
        await matrix.send("plain", "Hi", session_id="c")
    await matrix.send("plain", "Waits its turn", session_id="a")
    with assert_raises_code("rate_limited") as rate_error:
        await matrix.send("plain", "Hi", session_id="a")
    assert "at once" in concurrency_error.value.message and "a minute" in rate_error.value.message
    assert (await count_rows(Session), await count_rows(Request)) == (2, 3)


async def test_a_full_mailbox_or_server_rejects_prompts(matrix, override_matrix_settings):
    override_matrix_settings(TURNS_PER_SERVER=2)
    matrix.model.follow(lambda model_input: Pause())
    for _ in range(51):
        await matrix.send("plain", "Hi", session_id="a")
    with assert_raises_code("rate_limited"):
        await matrix.send("plain", "Hi", session_id="a")
    await matrix.send("plain", "Hi", session_id="b")
    with assert_raises_code("unavailable"):
        await matrix.send("plain", "Hi", session_id="c")


async def test_edit_regenerate_and_fork_leave_the_original_session_unchanged(matrix):
    matrix.model.follow(["1", "2", "two again", "edited", "once more"])
    first_turn, second_turn = [await matrix.prompt("plain", text, session_id="s") for text in ("one", "two")]
    regenerated = await matrix.ended(
        (await matrix.invoke(AGENTS_MOUNT, "$regenerate", requestId=second_turn.request_id))["requestId"]
    )
    edited = await matrix.ended(
        (await matrix.invoke(AGENTS_MOUNT, "$edit", requestId=first_turn.request_id, prompt="uno"))["requestId"]
    )
    fork = await matrix.invoke(AGENTS_MOUNT, "$fork", sessionId="s", requestId=first_turn.request_id)
    copied_message = await run_in_db(Message.objects.get, session__key=fork["sessionId"], role="user")
    regenerated_in_fork = await matrix.ended(
        (await matrix.invoke(AGENTS_MOUNT, "$regenerate", requestId=copied_message.request_key))["requestId"]
    )
    transcripts = [
        [text for _, text in await load_transcript(key)]
        for key in ("s", regenerated.session_id, edited.session_id, fork["sessionId"], regenerated_in_fork.session_id)
    ]
    assert transcripts == [
        ["one", "1", "two", "2"],
        ["one", "1", "two", "two again"],
        ["uno", "edited"],
        ["one", "1"],
        ["one", "once more"],
    ]
    assert fork["forkedFrom"] == "s"


async def test_a_fork_does_not_recall_what_it_has_copied(matrix):
    await matrix.prompt("assistant", "My locker code is 4821.", session_id="s")
    fork = await matrix.invoke(AGENTS_MOUNT, "$fork", sessionId="s")
    forked = await matrix.prompt("assistant", "What is my locker code?", session_id=fork["sessionId"])
    assert forked.frames[1].data["memories"] == []


async def test_an_edit_does_not_recall_the_prompt_that_it_replaces(matrix):
    first = await matrix.prompt("assistant", "I live in Lyon.")
    await matrix.ended(
        (await matrix.invoke(AGENTS_MOUNT, "$edit", requestId=first.request_id, prompt="I live in Lille."))["requestId"]
    )
    assert "Lyon" not in repr(matrix.model.inputs[-1])


async def test_a_sync_caller_prompts_within_its_own_transaction(matrix):
    def prompt_in_transaction(should_commit):
        with transaction.atomic():
            result = client.prompt(matrix.user, "plain", "Hi")
            with assert_raises_code("invalid"):
                client.prompt(matrix.user, "plain", "Hi", blocking=True)
            assert execute_sql("SHOW idle_in_transaction_session_timeout") == [("0",)]
            transaction.set_rollback(not should_commit)
        return result

    await run_in_db(prompt_in_transaction, False)
    assert await count_rows(Request) == 0
    assert (await matrix.ended((await run_in_db(prompt_in_transaction, True))["requestId"])).text == "OK."
    assert (await run_sync(client.prompt, matrix.user, "plain", "Hi", blocking=True))["text"] == "OK."


async def test_turn_finished_is_sent_for_each_finished_turn(matrix):
    finished = []

    def record_finished_turn(request, frames, **_):
        finished.append((request.key, request.status, frames))

    signals.turn_finished.connect(record_finished_turn)
    turn = await matrix.prompt("plain", "Hi")
    assert await wait_until(lambda: finished) == [(turn.request_id, "done", turn.frames)]


async def test_a_call_by_an_erased_user_reports_the_erasure(matrix, owner):
    await run_in_db(retention.erase, owner.user)
    with pytest.raises(IntegrityError) as exc_info:
        await dispatch_op(Context(owner), "system.registry", "list", {})
    assert to_public_error(exc_info.value).message == "This account has been erased."
