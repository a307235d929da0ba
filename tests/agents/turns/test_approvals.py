"""Ops that need approval: who may decide, and that an approved call runs exactly once."""

import asyncio

import pytest
from django.utils import timezone

from agents.actors import Actor, op
from agents.models import Approval
from agents.runtime import lifecycle
from agents.testing.model import Call
from conversation.db.connections import run_in_db
from tests.agents.turns.helpers import AGENTS_MOUNT, assert_raises_code, count_rows, get_input_messages


@pytest.fixture
def refunds():
    recorded_refunds = []

    def choose_approver(ctx, amount):
        return amount > 0 and ("auth.change_group" if amount > 50 else True), f"Refund {amount}"

    class Orders(Actor):
        mount = "shop.orders"
        promptable = True

        @op(approval=choose_approver)
        def refund(self, ctx, amount: int) -> str:
            recorded_refunds.append((ctx.user.username, amount))
            return "refunded"

        @op
        async def refund_quietly(self, ctx) -> str:
            return await self.send_to(self.mount, "refund", {"amount": 99})

        @op
        async def approve_myself(self, ctx, approval_id: str) -> dict:
            return await self.send_to(AGENTS_MOUNT, "$approve", {"approvalId": approval_id, "approved": True})

    class Shop(Actor):
        mount = "shop"
        promptable = True

    return recorded_refunds


async def request_refund_approval(matrix, amount=10, **fields):
    """Run a turn whose refund call needs approval, and return the turn and the approval id."""
    matrix.model.follow(
        lambda model_input: (
            "Noted." if model_input.entries[-1].role != "user" else Call("shop_orders__refund", {"amount": amount})
        )
    )
    turn = await matrix.prompt("shop.orders", "Refund me", **fields)
    matrix.model.follow(lambda model_input: "Noted.")
    assert turn.phase == "done"
    return turn, turn.calls[0]["approvalId"]


async def test_a_pending_approval_does_not_block_the_session_and_runs_once_after_a_restart(matrix, refunds):
    requesting_turn, approval_id = await request_refund_approval(matrix)
    assert (await matrix.prompt("shop.orders", "Meanwhile")).phase == "done"
    assert refunds == []
    await lifecycle.stop_runtime()
    await lifecycle.start_runtime(jobs=False)
    decisions = await asyncio.gather(*(matrix.decide(approval_id) for _ in range(4)), return_exceptions=True)
    [request_id] = [decision for decision in decisions if isinstance(decision, str)]
    report_turn = await matrix.ended(request_id)
    assert refunds == [("owner", 10)]
    first, accepted = requesting_turn.frames[0], report_turn.frames[0]
    assert (accepted.session_id, accepted.trace_id, accepted.resume_id) == (
        first.session_id,
        first.trace_id,
        first.request_id,
    )
    assert "refunded" in get_input_messages(matrix.model.inputs[-1])[-1][1]


async def test_a_rejection_is_reported_with_its_note(matrix, refunds):
    _, approval_id = await request_refund_approval(matrix)
    await matrix.ended(await matrix.decide(approval_id, approved=False, note="Too late"))
    assert refunds == []
    assert (
        "rejected" in (result_text := get_input_messages(matrix.model.inputs[-1])[-1][1]) and "Too late" in result_text
    )


async def test_staff_approval_needs_someone_else_in_the_tenant_with_the_permission(
    matrix, refunds, owner, outsider, grant_permission
):
    _, approval_id = await request_refund_approval(matrix, 80)
    staff = matrix.acting_as(outsider.user)
    with assert_raises_code("not_found"):
        await staff.decide(approval_id)
    await grant_permission(owner)
    await grant_permission(outsider)
    with assert_raises_code("forbidden"):
        await matrix.decide(approval_id)
    for user in (owner.user, outsider.user):
        with assert_raises_code("not_found"):
            await matrix.acting_as(user, "elsewhere").decide(approval_id)
    await matrix.ended(await staff.decide(approval_id))
    assert refunds == [("owner", 80)]
    assert await count_rows(Approval, summary="Refund 80", decided_by=outsider.user) == 1


async def test_staff_cannot_decide_a_users_own_approval(matrix, refunds, outsider, grant_permission):
    _, approval_id = await request_refund_approval(matrix)
    await grant_permission(outsider)
    with assert_raises_code("not_found"):
        await matrix.acting_as(outsider.user).decide(approval_id)


@pytest.mark.parametrize("invalidation", ["cancel", "expire"])
async def test_a_cancelled_or_expired_approval_cannot_be_decided(matrix, refunds, invalidation):
    requesting_turn, approval_id = await request_refund_approval(matrix)
    if invalidation == "cancel":
        await matrix.invoke(AGENTS_MOUNT, "$cancel", requestId=requesting_turn.request_id)
    else:
        await run_in_db(Approval.objects.update, expires_at=timezone.now())
    assert (await matrix.prompt("shop.orders", "Something else")).phase == "done"
    with assert_raises_code("conflict"):
        await matrix.decide(approval_id)
    assert refunds == []


async def test_direct_nested_and_repl_calls_all_require_approval(matrix, refunds):
    with assert_raises_code("approval_pending") as exc_info:
        await matrix.invoke("shop.orders", "refund", amount=10)
    with assert_raises_code("approval_pending"):
        await matrix.invoke("shop.orders", "refund_quietly")
    with assert_raises_code("forbidden"):
        await matrix.invoke("shop.orders", "approve_myself", approval_id=exc_info.value.approval_id)
    matrix.model.follow([Call("repl", {"source": '(call "shop.orders" "refund" {:amount 20})'}), "Waiting."])
    assert (await matrix.prompt("shop.orders", "Go")).calls[1]["approvalId"]
    assert refunds == []
    await matrix.ended(await matrix.decide(exc_info.value.approval_id))
    assert refunds == [("owner", 10)]


async def test_a_repeated_call_creates_one_approval_and_ends_the_turn(matrix, refunds):
    matrix.model.follow(lambda model_input: Call("shop_orders__refund", {"amount": 10}))
    turns = [await matrix.prompt("shop.orders", "Refund me") for _ in range(2)]
    assert [turn.phase for turn in turns] == ["done", "done"]
    assert (len(matrix.model.inputs), await count_rows(Approval)) == (4, 1)


async def test_a_sub_agents_approval_is_reported_on_the_root_session(matrix, refunds):
    matrix.model.follow(
        [
            Call("shop_orders__prompt", {"prompt": "Refund"}),
            Call("shop_orders__refund", {"amount": 10}),
            "Waiting.",
            "Waiting.",
            "Refunded.",
        ]
    )
    result = await matrix.invoke("shop", "$prompt", prompt="Refund me", blocking=True)
    [approval_id] = result["approvalIds"]
    report_turn = await matrix.ended(await matrix.decide(approval_id))
    assert (report_turn.session_id, report_turn.text, refunds) == (result["sessionId"], "Refunded.", [("owner", 10)])


async def test_the_propose_profile_and_strict_regime_require_approval_for_every_write(matrix, refunds):
    await request_refund_approval(matrix, 0, profile_key="propose")
    strict_actor = type(
        "Strict",
        (Actor,),
        {"mount": "strict", "regime": "strict", "write": op(name="write")(lambda self, ctx: "written")},
    )
    matrix.model.follow([Call("strict__write"), "Waiting.", "Done."])
    [call] = (await matrix.prompt(strict_actor.mount, "Go")).calls
    assert (await matrix.ended(await matrix.decide(call["approvalId"]))).calls[0]["result"] == "written"
    assert refunds == []


async def test_a_strict_actors_writes_require_approval_when_a_less_strict_agent_calls_them(matrix, refunds):
    write = op(name="write")(lambda self, ctx: "written")
    type("Bank", (Actor,), {"mount": "shop.bank", "regime": "strict", "write": write})
    matrix.model.follow([Call("shop_bank__write"), "Waiting."])
    assert (await matrix.prompt("shop", "Go")).calls[0]["approvalId"]


async def test_regenerating_withdraws_the_replaced_turns_approval(matrix, refunds):
    requesting_turn, approval_id = await request_refund_approval(matrix)
    await matrix.invoke(AGENTS_MOUNT, "$regenerate", requestId=requesting_turn.request_id)
    with assert_raises_code("conflict"):
        await matrix.decide(approval_id)


async def test_a_staff_decision_is_kept_after_its_session_is_deleted(matrix, refunds, outsider, grant_permission):
    requesting_turn, approval_id = await request_refund_approval(matrix, 80)
    await grant_permission(outsider)
    await matrix.ended(await matrix.acting_as(outsider.user).decide(approval_id))
    await matrix.invoke(AGENTS_MOUNT, "$sessionDelete", sessionId=requesting_turn.session_id)
    assert await count_rows(Approval, status="approved", decided_by=outsider.user) == 1


async def test_an_approval_still_runs_after_its_turn_leaves_the_context_window(matrix, refunds):
    matrix.model.context_tokens = 6000
    _, approval_id = await request_refund_approval(matrix)
    for _ in range(4):
        last_turn = await matrix.prompt("shop.orders", "filler " * 400)
    assert any(frame.kind == "system" for frame in last_turn.frames)
    assert (await matrix.ended(await matrix.decide(approval_id))).phase == "done"
    assert refunds == [("owner", 10)]
