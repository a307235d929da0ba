"""Ops as model tools: schemas, errors, concurrency, permissions, regimes and actor state."""

import asyncio
import threading
from datetime import date

import pytest
from django.contrib.auth.models import User

from agents.actors import Actor, op
from agents.models import ActorState
from agents.testing.model import Call, Pause
from conversation.db.connections import run_in_db
from tests.agents.turns.helpers import AGENTS_MOUNT, assert_raises_code, count_rows, get_input_messages, get_tool_names


@pytest.fixture
def shop():
    class Shop(Actor):
        mount = "shop"
        slow_op_started = threading.Event()
        slow_op_released = threading.Event()

        @op(read_only=True)
        def find(self, ctx, order_number: int, since: date | None = None) -> dict:
            """Find an order."""
            return {
                "number": order_number,
                "since": since,
                "who": User.objects.filter(pk=ctx.user.pk).values("username"),
            }

        @op
        def fail(self, ctx) -> None:
            raise RuntimeError("password=hunter2")

        @op(timeout=0.05)
        async def hang(self, ctx) -> None:
            await asyncio.sleep(60)

        @op
        def slow(self, ctx) -> str:
            self.slow_op_started.set()
            self.slow_op_released.wait(30)
            return "slow"

        @op
        async def echo(self, ctx, text: str, times: int = 1) -> str:
            await User.objects.acount()
            return text * times

        @op(permission="auth.change_group")
        def audit(self, ctx) -> str:
            return "audited"

    yield Shop
    Shop.slow_op_released.set()


async def run_tool_call(matrix, call, target="shop", **fields):
    """Run a turn in which the model makes `call`, and return the record of that call."""
    matrix.model.follow([call, "Done."])
    turn = await matrix.prompt(target, "Go", **fields)
    assert turn.phase == "done"
    return turn.calls[0]


async def test_an_op_is_a_tool_with_its_schema_and_runs_as_the_principal(matrix, shop):
    call = await run_tool_call(matrix, Call("shop__find", {"order_number": "7", "since": "2024-02-01"}))
    assert call["result"] == {"number": 7, "since": "2024-02-01", "who": [{"username": "owner"}]}
    [spec] = [tool for tool in matrix.model.inputs[0].tools if tool.name == "shop__find"]
    assert spec.description == "Find an order."
    assert spec.parameters["required"] == ["order_number"]
    assert spec.parameters["properties"]["order_number"] == {"type": "integer"}


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (Call("shop__find", {"order_number": "seven"}), "invalid"),
        (Call("shop__find", {"order_number": 7, "colour": "red"}), "invalid"),
        (Call("shop__find", '{"order'), "malformed_json"),
        (Call("shop__find", "[1]"), "invalid"),
        (Call("invented"), "unknown_op"),
        (Call("shop__audit"), "unknown_op"),
        (Call("shop__fail"), "op_failed"),
        (Call("shop__hang"), "outcome_unknown"),
        (Call("repl", {"source": "(/ 1 0)"}), "repl_error"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model_as_a_result(matrix, shop, call, code):
    assert (await run_tool_call(matrix, call))["error"]["code"] == code
    role, result_text = get_input_messages(matrix.model.inputs[1])[-1]
    assert role == "tool" and code in result_text
    assert "hunter2" not in result_text and "Traceback" not in result_text


async def test_a_result_is_cleaned_and_capped(matrix, shop):
    call = await run_tool_call(matrix, Call("shop__echo", {"text": "a\x00", "times": 100_000}))
    assert call["result"].startswith("a\ufffda") and call["result"].endswith("more characters]")
    assert len(get_input_messages(matrix.model.inputs[1])[-1][1].encode()) < 51_000


async def test_calls_run_in_parallel_and_reach_the_model_in_call_order(matrix, shop):
    class Opener(Actor):
        mount = "shop.opener"

        @op
        def open(self, ctx) -> str:
            shop.slow_op_started.wait(30)
            threading.Timer(0.1, shop.slow_op_released.set).start()
            return "opened"

    matrix.model.follow([[Call("shop__slow"), Call("shop_opener__open")], "Done."])
    turn = await matrix.prompt("shop", "Go")
    assert [frame.op for frame in turn.frames if frame.phase == "tool-result"] == ["open", "slow"]
    assert get_input_messages(matrix.model.inputs[1])[-2:] == [("tool", "slow"), ("tool", "opened")]


async def test_cancel_during_a_slow_tool_leaves_its_outcome_unknown_and_the_session_usable(matrix, shop):
    matrix.model.follow([Call("shop__slow"), "Elsewhere.", "Fine."])
    request_id = await matrix.send("shop", "Go", session_id="s")
    await asyncio.to_thread(shop.slow_op_started.wait, 30)
    assert (await matrix.prompt("shop", "Not stalled", session_id="other")).text == "Elsewhere."
    await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=request_id)
    cancelled = await matrix.ended(request_id)
    assert (cancelled.phase, cancelled.calls[0]["error"]["code"]) == ("cancelled", "outcome_unknown")
    assert (await matrix.prompt("shop", "Again", session_id="s")).text == "Fine."


async def test_ops_that_hold_the_whole_pool_do_not_stall_other_turns(matrix, plain_actor, settings):
    pool_size = settings.DATABASES["default"]["OPTIONS"]["pool"]["max_size"]
    barrier = threading.Barrier(pool_size, timeout=30)  # the test's own thread has the last connection

    class ConnectionHolder(Actor):
        mount = "connection_holder"

        @op
        def hold(self, ctx) -> None:
            User.objects.count()
            barrier.wait()
            barrier.wait()

    hold_calls = asyncio.gather(*(matrix.invoke("connection_holder", "hold") for _ in range(pool_size - 1)))
    await asyncio.to_thread(barrier.wait)
    assert (await matrix.prompt("plain", "Hi")).phase == "done"
    await asyncio.to_thread(barrier.wait)
    await hold_calls


async def test_permissions_are_reloaded_for_each_call(matrix, shop, owner, grant_permission):
    with assert_raises_code("forbidden"):
        await matrix.invoke("shop", "audit")
    await grant_permission(owner)
    assert (await run_tool_call(matrix, Call("shop__audit")))["result"] == "audited"
    matrix.model.follow([[pause := Pause(), Call("shop__audit")], "Done."])
    request_id = await matrix.send("shop", "Go")
    await pause.reached()
    await run_in_db(owner.user.user_permissions.clear)
    pause.release()
    assert (await matrix.ended(request_id)).calls[0]["error"]["code"] == "forbidden"


async def test_tool_names_are_valid_and_unique(matrix):
    for mount in ("a.b", "a_b", "long." * 30 + "x"):
        type("Named", (Actor,), {"mount": mount, "where": op(name="where.now")(lambda self, ctx: self.mount)})
    matrix.model.follow(
        lambda model_input: (
            "Done."
            if model_input.entries[-1].role == "tool"
            else [Call(name) for name in sorted(get_tool_names(model_input)) if "where" in name]
        )
    )
    turn = await matrix.prompt("assistant", "Go")
    assert {call["result"] for call in turn.calls} == {"a.b", "a_b", "long." * 30 + "x"}


@pytest.mark.parametrize(
    ("regime", "expected_actors"),
    [
        ("explore", {"team", "team_child", "declared", "stranger"}),
        ("focused", {"team", "team_child", "declared"}),
        ("strict", {"team"}),
    ],
)
async def test_the_regime_decides_what_tools_and_the_repl_reach(matrix, regime, expected_actors):
    ping = op(name="ping", read_only=True)(lambda self, ctx: "pong")
    for mount in ("team.child", "declared", "stranger"):
        type("Other", (Actor,), {"mount": mount, "ping": ping})
    type("Team", (Actor,), {"mount": "team", "ping": ping, "regime": regime, "uses": ["declared"]})
    call = await run_tool_call(matrix, Call("repl", {"source": '(call "stranger" "ping" {})'}), "team")
    assert {
        name.removesuffix("__ping") for name in get_tool_names(matrix.model.inputs[0]) if "ping" in name
    } == expected_actors
    assert call["ok"] == (regime == "explore")


async def test_child_actors_inherit_a_stricter_regime(matrix, shop):
    type("Child", (Actor,), {"mount": "shop.child", "regime": "explore"})
    await matrix.prompt("shop.child", "Hi")
    assert get_tool_names(matrix.model.inputs[0]) == {"repl"}


async def test_control_ops_are_never_tools_nor_in_the_repl(matrix):
    call = await run_tool_call(
        matrix, Call("repl", {"source": '(call "system.agents" "$sessionList" {})'}), "assistant"
    )
    assert "not one of your tools" in call["error"]["message"]
    assert not [name for name in get_tool_names(matrix.model.inputs[0]) if name.startswith("system_agents__")]


async def test_a_read_only_profile_offers_no_writes_and_forbids_nested_writes(matrix, shop):
    class WriteProxy(Actor):
        mount = "shop.proxy"

        @op(read_only=True)
        async def peek(self, ctx) -> str:
            return await self.send_to("shop", "echo", {"text": "written"})

    call = await run_tool_call(matrix, Call("shop_proxy__peek"), profile_key="explain")
    assert call["error"]["code"] == "forbidden"
    assert get_tool_names(matrix.model.inputs[0]) == {"shop__find", "shop_proxy__peek", "repl"}


async def test_repl_calls_have_spans_of_their_own(matrix, shop):
    matrix.model.follow([Call("repl", {"source": '(:number (call "shop" "find" {:order_number 7}))'}), "Done."])
    turn = await matrix.prompt("shop", "Go", trace_id="t")
    [[repl]] = [span["children"] for span in (await matrix.invoke(AGENTS_MOUNT, "$traceQuery", traceId="t"))["spans"]]
    assert [child["op"] for child in repl["children"]] == ["find"]
    assert turn.calls[0]["result"] == 7


class TestState:
    def define_counter_actor(self, **fields):
        @op
        async def add(self, ctx, fail: bool = False) -> int:
            previous_count = self.state.get("count", 0)
            await asyncio.sleep(0.001)
            self.state["count"] = previous_count + 1
            if fail:
                raise ValueError
            return previous_count + 1

        return type("Counter", (Actor,), {"mount": "counter", "add": add, **fields})

    @pytest.mark.parametrize("persist_state", [False, True])
    async def test_state_is_isolated_between_principals(self, matrix, outsider, persist_state):
        self.define_counter_actor(persist_state=persist_state)
        callers = [matrix, matrix, matrix.acting_as(outsider.user), matrix.acting_as(matrix.user, "elsewhere")]
        assert [await caller.invoke("counter", "add") for caller in callers] == [1, 2, 1, 1]
        assert await count_rows(ActorState) == (3 if persist_state else 0)

    async def test_persisted_writes_are_serialised_and_a_failed_one_is_dropped(self, matrix):
        self.define_counter_actor(persist_state=True)
        with assert_raises_code("op_failed"):
            await matrix.invoke("counter", "add", fail=True)
        assert sorted(await asyncio.gather(*(matrix.invoke("counter", "add") for _ in range(10)))) == list(range(1, 11))

    async def test_session_scoped_state_is_isolated_between_sessions(self, matrix):
        self.define_counter_actor(persist_state=True, state_scope="session")
        calls = [await run_tool_call(matrix, Call("counter__add"), "counter", session_id=key) for key in "aab"]
        assert [call["result"] for call in calls] == [1, 2, 1]


async def test_arguments_too_large_for_a_frame_end_the_turn_and_stay_out_of_the_transcript(matrix, plain_actor):
    matrix.model.follow([Call("plain__anything", {"text": "x" * 500_000}), "Fine."])
    turn = await matrix.prompt("plain", "Go")
    assert (turn.error_code, turn.calls) == ("too_large", [])
    assert (await matrix.prompt("plain", "Again")).text == "Fine."
    assert not any(entry.calls for entry in matrix.model.inputs[-1].entries)
