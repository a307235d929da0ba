"""The display of a turn's steps: thinking, tools, sub-agents, approvals and plans."""

import re

import pytest
from playwright.sync_api import expect

from agents.testing.model import Call, Pause, Think
from tests.e2e.chat_page import MARKUP, ChatPage
from tests.e2e.chat_page import chat as chat


@pytest.fixture(autouse=True)
def _select_orders_actor(chat):
    chat.select_actor("shop.orders")


def build_refund_call(amount):
    return Call("shop_orders__refund", {"number": 7, "amount": amount, "reason": MARKUP})


def test_the_timeline_shows_thinking_and_calls_with_durations_live_and_stored(chat):
    calls = [Call("shop_orders__find", {"number": 7, "note": MARKUP}), Call("shop_orders__find", {"number": "x"})]
    turn = chat.send_and_wait("Where is it?", [Think(MARKUP), *calls], "It has shipped.")
    for _ in ("live", "stored"):
        steps = turn.locator(".steps > li")
        expect(steps.first).to_be_hidden()
        turn.get_by_text("3 steps in").click()
        expect(steps.locator(".duration")).to_have_text([re.compile(r"\d+m?s")] * 3)
        for step in steps.all():
            step.locator("summary").click()
        chat.assert_markup_is_text(steps.first)
        expect(steps.nth(1).locator("pre").last).to_contain_text('"status": "shipped"')
        expect(steps.nth(1).locator("pre").last).to_contain_text("<b>bold</b>")
        expect(steps.last).to_contain_text("Failed")
        chat.assert_accessible()
        chat.page.reload()


def test_sub_agent_timeline_updates_while_it_runs(chat):
    pause = Pause()
    sub_agent_call = Call("shop_orders_courier__prompt", {"prompt": "Find parcel 7"})
    chat.model.follow(
        [sub_agent_call, Call("shop_orders_courier__track", {"number": 7}), [pause, "In Leeds."], "Nearly there."]
    )
    chat.send("Where is it?")
    chat.page.locator(".timeline > summary", has_text="Ask shop.orders.courier").click()
    chat.page.locator(".steps summary").click()
    sub_agent = chat.page.locator("matrix-sub-agent")
    expect(sub_agent).to_contain_text("Find parcel 7")
    sub_agent.get_by_text("shop.orders.courier · track").click()
    expect(sub_agent.get_by_text("At the depot in Leeds")).to_be_visible()
    pause.release()
    expect(sub_agent).to_contain_text("In Leeds.")
    expect(chat.replies).to_have_text(["Nearly there."])
    expect(chat.sessions).to_have_count(1)


def test_approving_runs_the_call_and_resumes_the_session(chat):
    card = chat.send_and_wait("Refund it", build_refund_call(20), "Please confirm.", "It is refunded.").get_by_role(
        "group", name="Approval"
    )
    expect(card).to_contain_text("Refund $20 on order 7")
    chat.assert_markup_is_text(card)
    chat.assert_accessible()
    chat.page.reload()
    chat.get_button("Approve").click()
    expect(chat.page.locator(".approval .badge")).to_have_text("Approved")
    expect(chat.replies).to_have_text(["Please confirm.", "It is refunded."])
    expect(chat.turns.last).to_contain_text("Refunded 20")
    expect(chat.get_button("Approve")).to_have_count(0)


def test_rejecting_sends_the_note_to_the_model(chat):
    chat.send_and_wait("Refund it", build_refund_call(20), "Please confirm.", "Understood.")
    chat.page.get_by_label("Add a note").fill("Wrong order")
    chat.get_button("Reject").click()
    expect(chat.page.locator(".approval .badge")).to_have_text("Rejected")
    expect(chat.replies.last).to_have_text("Understood.")
    assert "Wrong order" in chat.model.inputs[-1].entries[-1].content
    expect(chat.get_by_text("Refunded 20")).to_have_count(0)


def test_staff_decide_a_large_refund_from_their_account_page(chat, new_page):
    chat.send_and_wait("Refund it", build_refund_call(900), "I have asked.", "It is refunded.")
    expect(chat.get_by_text("Someone else has to decide this.")).to_be_visible()
    expect(chat.get_button("Approve")).to_have_count(0)

    staff = ChatPage.sign_in_new_user(new_page(), superuser=True)
    staff.visit("account")
    card = staff.page.get_by_role("group", name="Approval").filter(has_text=chat.username)
    card.get_by_role("button", name="Approve").click()
    expect(card).to_have_count(0)
    expect(chat.page.locator(".approval .badge")).to_have_text("Approved")
    expect(chat.replies.last).to_have_text("It is refunded.")


def test_plan_checklist_updates_live_and_persists_across_sessions(chat):
    pause, plan = Pause(), chat.page.locator(".plan")
    create_call = Call("system_agents_memory__plan_create", {"title": MARKUP, "steps": ["Pack", "Post"]})
    chat.model.follow([create_call, [pause, Call("system_agents_memory__plan_update", {"done": [1]})], "Packed."])
    chat.send("Plan my return")
    plan.get_by_text("0 of 2").click()
    chat.assert_markup_is_text(plan)
    pause.release()
    expect(plan.get_by_role("listitem")).to_have_text([re.compile(r"Pack\s+Done"), re.compile(r"Post\s+To do")])
    expect(chat.replies).to_have_text(["Packed."])
    chat.assert_accessible()

    chat.get_button("New chat").click()
    expect(plan).to_contain_text("1 of 2")
    chat.send_and_wait("Finish", Call("system_agents_memory__plan_complete"), "Done.")
    expect(plan).to_have_count(0)
