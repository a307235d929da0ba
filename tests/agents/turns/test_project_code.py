"""Ops in project code: decorated, inherited, translated, nested and faulty."""

import asyncio
import sys
from contextlib import suppress
from functools import wraps
from threading import Barrier

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection, transaction
from django.utils.translation import gettext_lazy as _

from agents import client
from agents.actors import Actor, Budget, Skill, op
from agents.checks.actors import check_declarations
from agents.core.threads import OP_THREADS
from agents.models import Approval, Event
from agents.runtime import lifecycle
from agents.testing.model import Call, Pause
from conversation.db.connections import execute_sql
from conversation.errors import Forbidden, NotFound, OutcomeUnknown, Unavailable
from tests.agents.turns.helpers import assert_raises_code, count_rows, wait_until


def require_staff(method):
    @wraps(method)
    def call_if_staff(self, ctx, **arguments):
        if not ctx.user.is_staff:
            raise PermissionDenied
        return method(self, ctx, **arguments)

    return call_if_staff


async def request_approval(matrix, name, **payload):
    """Invoke the op `name`, which must need approval, and return the approval id."""
    with assert_raises_code("approval_pending") as exc_info:
        await matrix.invoke("shop", name, **payload)
    return exc_info.value.approval_id


async def test_a_decorator_above_op_runs(matrix):
    class Shop(Actor):
        mount = "shop"

        @require_staff
        @op
        def secret(self, ctx):
            return "secret"

    with assert_raises_code("forbidden"):
        await matrix.invoke("shop", "secret")


async def test_an_override_is_still_an_op_and_still_needs_approval(matrix):
    class Base(Actor):
        @op(approval=True)
        def act(self, ctx):
            return "base"

    class Shop(Base):
        mount = "shop"

        def act(self, ctx):
            return "override"

    report_turn = await matrix.ended(await matrix.decide(await request_approval(matrix, "act")))
    assert report_turn.calls[0]["result"] == "override"


async def test_the_approver_is_chosen_again_when_an_approved_call_runs(matrix, outsider, grant_permission):
    paid_amounts = []

    class Shop(Actor):
        mount = "shop"

        @op(approval=lambda ctx, amount: "auth.change_group" if sum(paid_amounts) + amount > 100 else True)
        def refund(self, ctx, amount: int):
            paid_amounts.append(amount)

    for approval_id in [await request_approval(matrix, "refund", amount=amount) for amount in (99, 98)]:
        report_turn = await matrix.ended(await matrix.decide(approval_id))
    assert paid_amounts == [99]
    await grant_permission(outsider)
    await matrix.ended(await matrix.acting_as(outsider.user).decide(report_turn.calls[0]["approvalId"]))
    assert paid_amounts == [99, 98]


async def test_an_invalid_approver_result_fails_the_op_and_creates_no_approval(matrix):
    class Shop(Actor):
        mount = "shop"

        @op(approval=lambda ctx: ["auth.change_group", "A summary"])
        def refund(self, ctx): ...

    with assert_raises_code("op_failed"):
        await matrix.invoke("shop", "refund")
    assert await count_rows(Approval) == 0


async def test_a_users_own_decisions_count_as_prompts(matrix, override_matrix_settings):
    class Shop(Actor):
        mount = "shop"

        @op(approval=True)
        def refund(self, ctx): ...

    override_matrix_settings(PROMPTS_PER_MINUTE=1)
    await matrix.ended(await matrix.decide(await request_approval(matrix, "refund"), approved=False))
    second_approval_id = await request_approval(matrix, "refund")
    with assert_raises_code("rate_limited"):
        await matrix.decide(second_approval_id, approved=False)
    assert await count_rows(Approval, status="pending") == 1


@pytest.mark.parametrize("name", ["exit_sync", "exit_async", "raise_stop_iteration"])
async def test_no_exception_ends_the_server_or_hangs_the_call(matrix, name):
    class Shop(Actor):
        mount = "shop"

        @op
        def exit_sync(self, ctx):
            sys.exit(1)

        @op
        async def exit_async(self, ctx):
            sys.exit(1)

        @op(timeout=20)
        def raise_stop_iteration(self, ctx):
            return next(iter([]))

    with assert_raises_code("op_failed"):
        await matrix.invoke("shop", name)


async def test_a_non_json_result_raises_an_error_that_says_the_op_ran(matrix):
    class Shop(Actor):
        mount = "shop"
        persist_state = True

        @op
        def create(self, ctx):
            self.state["made"] = True
            return Group.objects.create(name="new")

        @op(read_only=True)
        async def list_values(self, ctx, field_name: str):
            return Group.objects.values_list(field_name, flat=True) if self.state["made"] else []

    with assert_raises_code("bad_result") as exc_info:
        await matrix.invoke("shop", "create")
    assert "create ran" in exc_info.value.message
    assert await matrix.invoke("shop", "list_values", field_name="name") == ["new"]


async def test_an_event_rolls_back_with_the_ops_transaction(matrix):
    class Shop(Actor):
        mount = "shop"
        emits = ("refunded",)

        @op
        @transaction.atomic
        def refund(self, ctx, declined: bool):
            self.emit("refunded")
            if declined:
                raise ValidationError("Declined.")

    with assert_raises_code("invalid"):
        await matrix.invoke("shop", "refund", declined=True)
    await matrix.invoke("shop", "refund", declined=False)
    assert await count_rows(Event) == 1


async def test_lazy_translations_reach_the_model(matrix):
    class Shop(Actor):
        mount = "shop"
        skills = (Skill("finding", _("Ask for the number.")),)

        @op
        def find(self, ctx):
            raise NotFound(_("No such order."))

    matrix.model.follow([Call("shop__find"), "Sorry."])
    turn = await matrix.prompt("shop", "Where is it?")
    assert (turn.phase, turn.calls[0]["error"]["message"]) == ("done", "No such order.")
    assert "Ask for the number." in matrix.model.inputs[0].system


async def test_state_that_is_not_json_does_not_stop_prompts_and_a_snapshot_may_query(matrix):
    class Shop(Actor):
        mount = "shop"

        @op
        def store_user(self, ctx):
            self.state["user"] = ctx.user

    class Stock(Actor):
        mount = "stock"

        def snapshot_state(self):
            return {"shelves": f"{Group.objects.count()} in all"}

    await matrix.invoke("shop", "store_user")
    assert [(await matrix.prompt(mount, "Hi")).phase for mount in ("shop", "stock")] == ["done", "done"]
    assert "0 in all" in matrix.model.inputs[-1].system


async def test_a_prompt_routers_result_is_accepted_as_a_sub_agent_result(matrix):
    class Shop(Actor):
        mount = "shop"

    class Faq(Actor):
        mount = "shop.faq"
        promptable = is_prompt_router = True

        async def on_prompt(self, ctx, forwarded):
            return {"ok": True, "text": "Nine to five."}

    matrix.model.follow([Call("shop_faq__prompt", {"prompt": "Hours?"}), "Nine to five."])
    assert (await matrix.prompt("shop", "Hours?")).phase == "done"


def test_system_checks_report_ops_that_can_never_run():
    class Shop(Actor):
        mount = "shop"

        def choose_approver(self, ctx, amount):
            return True

        @op(approval=choose_approver)
        def refund(self, ctx, amount: int): ...

        @op
        @transaction.atomic
        async def reorder(self, ctx): ...

    assert [message.id for message in check_declarations()] == ["matrix.E027", "matrix.E027"]


async def test_nested_sync_ops_do_not_exhaust_the_thread_pool(matrix):
    barrier = Barrier(OP_THREADS, timeout=30)

    class Shop(Actor):
        mount = "shop"

        @op
        def outer(self, ctx):
            barrier.wait()
            return self.send_to("shop", "inner")

        @op(timeout=10)
        def inner(self, ctx):
            return 1

    assert sum(await asyncio.gather(*(matrix.invoke("shop", "outer") for _ in range(OP_THREADS)))) == OP_THREADS


@pytest.mark.parametrize("outer", ["outer", "async_outer"])
async def test_nested_ops_do_not_exhaust_the_connection_pool(matrix, outer):
    pool_size = connection.pool.max_size
    barrier = Barrier(pool_size, timeout=30)

    class Shop(Actor):
        mount = "shop"

        @op
        def outer(self, ctx):
            return Group.objects.count() + self.send_to("shop", "inner") + Group.objects.count()

        @op
        async def async_outer(self, ctx):
            return await Group.objects.acount() + await self.send_to("shop", "inner") + await Group.objects.acount()

        @op
        def inner(self, ctx):
            barrier.wait()
            return Group.objects.count() + 1

    assert sum(await asyncio.gather(*(matrix.invoke("shop", outer) for _ in range(pool_size)))) == pool_size


async def test_an_async_op_that_outlives_its_caller_releases_its_connection(matrix):
    inner_calls, caller_ended = [], asyncio.Event()

    class Shop(Actor):
        mount = "shop"

        @op
        async def outer(self, ctx):
            inner_calls.append(self.send_to("shop", "inner"))

        @op
        async def inner(self, ctx):
            await caller_ended.wait()
            return await Group.objects.acount()

    for _attempt in range(connection.pool.max_size + 1):
        caller_ended.clear()
        await matrix.invoke("shop", "outer")
        caller_ended.set()
        assert await inner_calls[-1] == 0


@pytest.mark.parametrize("name", ["leave_task_running", "abandon_query"])
async def test_tasks_and_queries_abandoned_by_an_async_op_release_their_connections(matrix, name):
    background_tasks, op_ended = [], asyncio.Event()

    async def query_after_op_ends():
        await op_ended.wait()
        return await Group.objects.acount()

    class Shop(Actor):
        mount = "shop"

        @op
        async def leave_task_running(self, ctx):
            background_tasks.append(asyncio.create_task(query_after_op_ends()))

        @op(timeout=0.5)
        async def abandon_query(self, ctx):
            with suppress(TimeoutError):
                await asyncio.wait_for(sync_to_async(execute_sql)("SELECT pg_sleep(1)"), 0.2)

    def count_checked_out_connections(pool=connection.pool):
        stats = pool.get_stats()
        return stats["pool_size"] - stats["pool_available"]

    initial_count = count_checked_out_connections()
    for _attempt in range(3):
        with suppress(OutcomeUnknown):
            await matrix.invoke("shop", name)
    op_ended.set()
    await asyncio.gather(*background_tasks)
    assert await wait_until(lambda: count_checked_out_connections() <= initial_count)


@pytest.mark.parametrize(("name", "expected"), [("call_inner", "ran"), ("prompt_agent", "OK.")])
async def test_an_op_in_its_grace_period_may_still_call_and_prompt(matrix, name, expected):
    class Shop(Actor):
        mount = "shop"

        @op
        def inner(self, ctx):
            return "ran"

        @op
        async def call_inner(self, ctx):
            lifecycle.get_runtime().runner.work.is_draining = True
            return await client.invoke(ctx.user, "shop", "inner")

        @op
        async def prompt_agent(self, ctx):
            lifecycle.get_runtime().runner.work.is_draining = True
            return (await self.invoke_agent("Hi", blocking=True))["text"]

    assert await matrix.invoke("shop", name) == expected
    with pytest.raises(Unavailable):
        await matrix.invoke("shop", "inner")
    with pytest.raises(Unavailable):
        await matrix.prompt("shop", "Hi")


async def test_an_op_keeps_its_transaction_cursor_and_lock_while_it_waits(matrix):
    class Shop(Actor):
        mount = "shop"

        @op
        def inner(self, ctx): ...

        @op
        def outer(self, ctx):
            def is_connection_kept():
                self.send_to("shop", "inner")
                return connection.connection is not None

            with transaction.atomic():
                Group.objects.create(name="new")
                connection_states = [is_connection_kept()]
            connection_states += [is_connection_kept() for _ in Group.objects.iterator()]
            for function in ("pg_advisory_lock", "pg_advisory_unlock"):
                execute_sql(f"SELECT {function}(7)")
                connection_states.append(is_connection_kept())
            return connection_states

    assert await matrix.invoke("shop", "outer") == [True, True, True, False]


async def test_sub_agents_that_start_after_their_root_has_ended_share_its_budget(matrix):
    accepted_results = []

    class Shop(Actor):
        mount = "shop"
        promptable = True
        budget = Budget(steps=5)

        @op
        async def delegate(self, ctx):
            for _task in range(3):
                accepted_results.append(await self.invoke_agent("Work", target="worker", session_id=ctx.session_id))

    class Worker(Actor):
        mount = "worker"

    pause = Pause()

    def choose_reply(model_input):
        last_content = model_input.entries[-1].content
        return {"Go": Call("shop__delegate"), "Work": [pause, Call("no_such_tool")]}.get(last_content, "Done.")

    matrix.model.follow(choose_reply)
    assert (await matrix.prompt("shop", "Go")).phase == "done"
    pause.release()
    turns = [await matrix.ended(result["requestId"]) for result in accepted_results]
    assert (len(matrix.model.inputs), turns[-1].error_code) == (5, "step_limit")


async def test_a_read_only_profile_also_restricts_the_client_and_on_activity(matrix):
    write_origins, terminal_frame_received = [], asyncio.Event()

    class Shop(Actor):
        mount = "shop"

        @op
        def write(self, ctx):
            write_origins.append(ctx.origin)

        @op(read_only=True)
        def look(self, ctx):
            return client.invoke(ctx.user, "shop", "write")

        async def on_activity(self, frame):
            if frame.is_terminal:
                with suppress(Forbidden):
                    await self.send_to("shop", "write")
                terminal_frame_received.set()

    matrix.model.follow([Call("shop__look"), "No."])
    await matrix.prompt("shop", "Look", profile_key="explain", activity_to=["shop"])
    await asyncio.wait_for(terminal_frame_received.wait(), 30)
    assert write_origins == []
