"""Agents that prompt agents: directly, and through triggers."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from agents.actors import Actor, Budget, Context, Trigger, op
from agents.core.registry import registry
from agents.dispatch.dispatcher import dispatch_op
from agents.runtime import lifecycle
from agents.tasks import run_schedules
from agents.testing.model import Call, Pause
from conversation.db.connections import execute_sql, run_in_db
from conversation.entries import Usage
from conversation.models import OPEN_STATUSES, Request, Session
from conversation.sessions import get_request
from memory.models import Memory
from tests.agents.turns.helpers import (
    AGENTS_MOUNT,
    assert_raises_code,
    count_rows,
    get_input_messages,
    get_tool_names,
    wait_until,
)


@pytest.fixture
def desk():
    class Billing(Actor):
        mount = "desk.billing"
        promptable = True

        @op
        def charge(self, ctx) -> str:
            return "charged"

    class Desk(Actor):
        mount = "desk"
        promptable = True

    return Desk


def build_billing_call(prompt="Check the bill"):
    return Call("desk_billing__prompt", {"prompt": prompt})


async def wait_for_all_requests():
    await wait_until(lambda: not Request.objects.filter(status__in=OPEN_STATUSES).exists())


async def test_a_sub_agent_runs_in_a_child_session_within_the_trace(matrix, desk):
    matrix.model.follow(
        [
            build_billing_call(),
            Call("desk_billing__charge"),
            "Charged.",
            "All done.",
            build_billing_call("And now?"),
            "Yes.",
            "Yes.",
        ]
    )
    turn = await matrix.prompt("desk", "Pay", trace_id="t")
    assert (turn.text, turn.calls[0]["result"]["text"]) == ("All done.", "Charged.")
    [span] = (await matrix.invoke(AGENTS_MOUNT, "$traceQuery", traceId="t"))["spans"]
    path = []
    while span:
        path.append((span["kind"], span["target"], span["op"]))
        [span] = span["children"] or [None]
    assert path == [
        ("prompt", "desk", "$prompt"),
        ("tool", "desk.billing", "$prompt"),
        ("prompt", "desk.billing", "$prompt"),
        ("tool", "desk.billing", "charge"),
    ]

    await matrix.prompt("desk", "Again")
    assert get_input_messages(matrix.model.inputs[5])[0] == ("user", "Check the bill")
    assert await count_rows(Session, parent__key=turn.session_id, origin="agent") == 1
    assert set(await run_in_db(list, Memory.objects.values_list("content", flat=True))) == {"Pay", "Again"}
    await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId=turn.session_id)
    assert await count_rows(Session) == 0


async def test_a_person_never_resumes_an_agents_session(matrix, desk):
    matrix.model.follow([build_billing_call(), "Fine.", "Done.", "Hello."])
    child_session_id = (await matrix.prompt("desk", "Pay")).calls[0]["result"]["sessionId"]
    assert (await matrix.prompt("desk.billing", "Hi")).session_id != child_session_id


async def test_parallel_prompts_to_one_agent_run_serially_in_the_root_requests_slot(
    matrix, desk, override_matrix_settings
):
    override_matrix_settings(TURNS_PER_USER=1, TURNS_PER_SERVER=1)
    matrix.model.follow([[build_billing_call("a"), build_billing_call("b")], "1", "2", "Done."])
    assert {call["result"]["text"] for call in (await matrix.prompt("desk", "Pay")).calls} == {"1", "2"}


async def test_cancelling_a_request_cancels_its_sub_agents(matrix, desk):
    matrix.model.follow([build_billing_call(), pause := Pause()])
    request_id = await matrix.send("desk", "Pay")
    await pause.reached()
    await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=request_id)
    await wait_for_all_requests()
    assert await count_rows(Request, status="cancelled") == 2


async def test_children_share_the_budget_and_inherit_the_limits_on_tools(matrix, desk):
    desk.budget = Budget(steps=3)
    matrix.model.follow(
        lambda model_input: build_billing_call() if len(matrix.model.inputs) == 1 else Call("repl", {"source": "1"})
    )
    turn = await matrix.prompt("desk", "Pay", profile_key="explain")
    assert (turn.error_code, len(matrix.model.inputs)) == ("step_limit", 3)
    assert "desk_billing__charge" not in get_tool_names(matrix.model.inputs[1])


@pytest.mark.parametrize(
    ("budget", "expected_error_codes"),
    [(Budget(steps=4), {None: 1, "step_limit": 2}), (Budget(tokens=300_000), {"budget_exceeded": 3})],
)
async def test_sub_agents_claimed_by_another_process_share_the_remaining_root_budget(
    matrix, desk, owner, budget, expected_error_codes
):
    desk.budget = budget
    matrix.model.follow(
        lambda model_input: [
            build_billing_call() if model_input.entries[-1].content == "Pay" else "Done.",
            Usage(100_000),
        ]
    )
    turn = await matrix.prompt("desk", "Pay")
    assert (turn.phase, len(matrix.model.inputs)) == ("done", 3)

    await lifecycle.stop_runtime()
    ctx = Context(owner, origin="agent", request=await run_in_db(get_request, owner, turn.request_id))
    queued_results = [await dispatch_op(ctx, "desk.billing", "$prompt", {"prompt": "Later"}) for _ in range(3)]
    await lifecycle.start_runtime(jobs=False)
    assert (
        Counter([(await matrix.ended(result["requestId"])).error_code for result in queued_results])
        == expected_error_codes
    )


async def test_a_cycle_ends_at_the_depth_limit(matrix):
    for mount, other_mount in ("ab", "ba"):
        type("Peer", (Actor,), {"mount": mount, "promptable": True, "uses": [other_mount]})

    def delegate_to_other_agent(model_input):
        [tool] = [name for name in get_tool_names(model_input) if name.endswith("__prompt")]
        return "Done." if model_input.entries[-1].role == "tool" else Call(tool, {"prompt": "Your turn"})

    matrix.model.follow(delegate_to_other_agent)
    assert (await matrix.prompt("a", "Go")).phase == "done"
    assert await count_rows(Request) == 6
    assert "too_deep" in get_input_messages(matrix.model.inputs[6])[-1][1]


async def test_a_blocking_prompt_into_a_session_that_waits_on_the_caller_is_refused(matrix):
    class SelfPrompter(Actor):
        mount = "self_prompter"

        @op
        async def prompt_own_session(self, ctx) -> dict:
            return await self.invoke_agent("Hi", session_id=ctx.session_id, blocking=True)

    matrix.model.follow([Call("self_prompter__prompt_own_session"), "Done."])
    assert (await matrix.prompt("self_prompter", "Go")).calls[0]["error"]["code"] == "conflict"


@pytest.fixture
def alarm():
    class Alarm(Actor):
        mount = "alarm"
        promptable = True
        emits = ("rang",)
        prompt_triggers = (Trigger("Look into it.", event="rang"), Trigger("Report.", cron="0 9 * * *", user="owner"))

        @op
        def ring(self, ctx, event: str = "rang") -> None:
            self.emit(event, {"floor": 3})

    return Alarm


async def test_an_event_prompts_once_for_its_own_principal(matrix, alarm, outsider):
    await matrix.acting_as(outsider.user).invoke("alarm", "ring")
    with assert_raises_code("invalid"):
        await matrix.invoke("alarm", "ring", event="undeclared")
    await matrix.run_jobs()
    await wait_for_all_requests()
    request = await run_in_db(Request.objects.get)
    assert (request.principal_id, request.origin) == (outsider.pk, "trigger")
    assert request.prompt.startswith("Look into it.") and '"floor": 3' in request.prompt
    assert await count_rows(Memory) == 0


async def test_a_triggers_job_holds_no_data_and_waits_for_a_process_that_has_its_actor(matrix, alarm):
    await matrix.invoke("alarm", "ring")
    registry.remove("alarm")
    await matrix.run_jobs()
    [(arguments,)] = await run_in_db(
        execute_sql, "SELECT args::text FROM procrastinate_jobs WHERE task_name = 'matrix.trigger'"
    )
    assert "floor" not in arguments
    registry.add(alarm)
    await run_in_db(execute_sql, "UPDATE procrastinate_jobs SET scheduled_at = NULL")
    await matrix.run_jobs()
    await wait_for_all_requests()
    assert '"floor": 3' in (await run_in_db(Request.objects.get)).prompt


async def test_a_loop_of_triggers_is_bounded(matrix, alarm):
    matrix.model.follow(lambda model_input: "Done." if model_input.entries[-1].role == "tool" else Call("alarm__ring"))
    await matrix.invoke("alarm", "ring")
    for _ in range(7):
        await matrix.run_jobs()
        await wait_for_all_requests()
    assert await count_rows(Request) == 5


async def test_a_schedule_prompts_once_for_its_minute(matrix, alarm, owner):
    nine_am_timestamp = int(datetime(2030, 1, 7, 9, tzinfo=UTC).timestamp())
    for timestamp in (nine_am_timestamp - 60, nine_am_timestamp, nine_am_timestamp, nine_am_timestamp + 60):
        await run_schedules(timestamp)
    await matrix.run_jobs()
    await wait_for_all_requests()
    assert await run_in_db(list, Request.objects.values_list("principal", "prompt")) == [(owner.pk, "Report.")]
