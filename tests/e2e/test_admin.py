"""Browser tests of the admin, with data that a customer creates on the chat test site."""

import csv
import secrets

import pytest
from playwright.sync_api import expect

from agents.testing.model import Call, Pause, Think
from tests.e2e.chat_page import MARKUP, MOBILE_OPTIONS, ChatPage, assert_accessible, get_shared_servers
from tests.support.waiting import wait_until


class AdminPage:
    """Page object for the admin, signed in as a superuser, with an API client for a new customer."""

    def __init__(self, page):
        self.page = ChatPage.sign_in_new_user(page, superuser=True).page
        self.model, self.server = get_shared_servers()
        self.username = f"customer-{secrets.token_hex(4)}"
        self.customer = self.server.client(self.username)
        self.customer.base_url = f"{self.server.url}/help/api/v1"
        self.rows = page.locator("#result_list tbody tr")
        self.panel = page.get_by_role("region", name="Chosen span")
        page.goto(f"{self.server.url}/admin/")

    def send_prompt(self, prompt, *replies, **fields):
        self.model.follow(list(replies) or ["OK."])
        return self.customer.prompt(prompt, "shop.orders", **fields)

    def create_memory(self, content):
        return self.customer.post("/memories", json={"target": "shop.orders", "content": content}).json()["id"]

    def open_section(self, section):
        self.page.get_by_role("navigation", name="Admin").get_by_role("link", name=section, exact=True).click()
        self.page.wait_for_load_state()

    def open_customer_section(self, section):
        self.open_section(section)
        self.page.locator(".mx-filters [name=user]").fill(self.username)
        self.click_button("Apply")

    def click_button(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name, exact=True).click()

    def click_link(self, link):
        with self.page.expect_navigation():
            link.click()

    def open_first_row(self):
        self.click_link(self.rows.first.locator(".mx-title"))

    def assert_contains_text(self, text):
        expect(self.page.locator("main")).to_contain_text(text)


@pytest.fixture
def admin(page):
    return AdminPage(page)


def test_trace_of_a_downvoted_request_shows_spans_and_model_input(admin):
    page, memory = admin.page, admin.create_memory("Wants each parcel left next door")
    response = admin.send_prompt(
        "Where is my parcel?", [Think("Look."), Call("shop_orders__find", {"number": 7})], "Shipped."
    )
    admin.send_prompt("Thanks")
    admin.customer.invoke("system.agents", "$feedback", requestId=response["requestId"], rating=-1)
    admin.customer.patch(f"/memories/{memory}", json={"content": "Wants each parcel in the shed"})

    admin.open_customer_section("Requests")
    expect(admin.rows).to_have_count(2)
    with page.expect_navigation():
        page.get_by_label("Feedback").select_option("unhelpful")
    expect(admin.rows).to_have_count(1)
    admin.open_first_row()
    spans = page.get_by_role("navigation", name="Spans").get_by_role("link")
    expect(spans).to_have_count(5)
    spans.nth(2).click()
    expect(admin.panel).to_contain_text("Look.")
    page.keyboard.press("ArrowDown")
    expect(admin.panel).to_contain_text('"status": "shipped"')
    expect(spans.nth(3)).to_have_attribute("aria-current", "true")
    spans.first.click()
    admin.panel.get_by_role("link", name="What the model was given").click()
    admin.panel.locator("details.part-instructions summary").click()
    expect(admin.panel.get_by_text("Looks up and refunds your orders.").first).to_be_visible()
    page.reload()
    expect(admin.panel.locator("details.part-memories")).to_contain_text("Wants each parcel left next door")
    expect(admin.panel.locator("details.part-memories")).to_contain_text("since changed Wants each parcel in the shed")

    admin.open_customer_section("Access log")
    admin.assert_contains_text("trace.read")


def test_a_session_is_found_cancelled_exported_and_deleted(admin):
    admin.send_prompt("=1+1 about a lamp", "Two.")
    pause = Pause()
    running = admin.send_prompt("And then?", ["Well", pause], blocking=False)
    pause.wait()
    admin.open_section("Dashboard")
    expect(admin.page.locator("section", has_text="Running now")).to_contain_text(admin.username)
    expect(admin.page.locator(".mx-plot rect.main").last).to_be_attached()

    admin.open_customer_section("Sessions")
    admin.page.get_by_label("Search", exact=True).fill("lamp")
    admin.click_button("Apply")
    admin.open_first_row()
    admin.assert_contains_text("Two.")
    admin.click_button("Cancel turns")
    frames = f"/requests/{running['requestId']}/frames"
    wait_until(lambda: admin.customer.items(frames)[-1]["phase"] == "cancelled")
    with admin.page.expect_download() as download:
        admin.page.get_by_role("button", name="Export CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["content"] for row in rows][:3] == ["'=1+1 about a lamp", "Two.", "And then?"]

    admin.open_customer_section("Sessions")
    admin.page.locator("#action-toggle").check()
    admin.assert_contains_text("1 selected")
    admin.click_button("Delete")
    admin.assert_contains_text("go for good")
    assert_accessible(admin.page)
    admin.click_button("Delete")
    admin.assert_contains_text("Deleted 1 session.")
    assert admin.customer.items("/sessions") == []


def test_memories_can_be_searched_edited_shared_and_queried(admin):
    page = admin.page
    admin.create_memory("Lives in York")
    admin.create_memory("Has a spaniel")
    admin.open_customer_section("Memories")
    page.get_by_label("Search", exact=True).fill("york")
    admin.click_button("Apply")
    admin.open_first_row()
    page.get_by_label("Content").fill("Lives in Leeds")
    admin.click_button("Save")
    expect(page.locator("section", has_text="History")).to_contain_text("Lives in York")

    admin.open_section("Memories")
    admin.click_link(page.get_by_role("link", name="Add a shared memory"))
    page.get_by_label("Content").fill("The Leeds depot closes at six")
    page.get_by_label("Actor").select_option("shop.orders")
    admin.click_button("Share")
    shared_memory_url = page.url
    admin.open_section("Try a query")
    page.get_by_label("Query").fill("Leeds")
    page.get_by_label("User").fill(admin.username)
    page.get_by_label("Actor").select_option("shop.orders")
    admin.click_button("Try it")
    for expected_text in ("Lives in Leeds", "closes at six"):
        expect(page.locator(".mx-row", has_text=expected_text).locator(".mx-meter")).to_contain_text("0.")
    assert_accessible(page)
    page.goto(shared_memory_url)
    admin.click_button("Forget")
    admin.click_button("Forget")
    admin.assert_contains_text("Forgot 1 memory.")


def test_approving_runs_the_call_and_extends_the_trace(admin):
    refund = Call("shop_orders__refund", {"number": 7, "amount": 500, "reason": "Torn"})
    admin.send_prompt("Refund me", refund, "I have asked.", "It is refunded.")
    admin.open_customer_section("Approvals")
    admin.open_first_row()
    admin.assert_contains_text("Refund $500 on order 7")
    admin.page.get_by_label("Note").fill("As agreed")
    admin.click_button("Approve")
    admin.assert_contains_text("Approved 1 approval.")
    [session] = admin.customer.items("/sessions")
    messages = f"/sessions/{session['sessionId']}/messages"
    wait_until(lambda: admin.customer.items(messages)[-1]["content"] == "It is refunded.")
    admin.click_link(admin.page.locator(".mx-facts div", has_text="Trace").get_by_role("link"))
    expect(admin.page.locator("a.mx-span.turn")).to_have_count(2)
    admin.page.locator("a.mx-span.tool").last.click()
    expect(admin.panel).to_contain_text("Refunded 500")


def test_admin_can_add_a_budget_and_a_profile_retry_a_job_and_erase_a_user(admin):
    page = admin.page
    admin.send_prompt("Hello")
    admin.open_section("Daily budgets")
    admin.click_link(page.get_by_role("link", name="Add a budget"))
    page.get_by_label("User:").fill(admin.username)
    page.get_by_label("Tokens:").fill("1")
    admin.click_button("Save")
    assert admin.send_prompt("Again")["error"]["code"] == "budget_exceeded"

    admin.open_section("Profiles")
    admin.click_link(page.get_by_role("link", name="Add a profile"))
    page.get_by_label("Key:").fill(admin.username)
    admin.click_button("Save")
    expect(admin.rows.first).to_contain_text(admin.username)

    insert_failed_job = "INSERT INTO procrastinate_jobs (queue_name, task_name, status) VALUES ('matrix', %s, 'failed')"
    admin.server.database.sql(insert_failed_job, ["matrix.memory.sweep"])
    admin.open_section("Failed jobs")
    admin.rows.first.get_by_role("checkbox").check()
    admin.click_button("Retry")
    admin.assert_contains_text("Queued 1 failed job.")

    admin.open_customer_section("Sessions")
    admin.click_link(admin.rows.first.get_by_role("link", name=admin.username, exact=True))
    admin.click_button("Erase")
    admin.click_button("Erase")
    assert admin.customer.get("/sessions").status_code == 401  # erasing also deleted the token
    admin.open_customer_section("Sessions")
    admin.assert_contains_text("Nothing matches.")


SECTIONS_WITH_ROWS = ["Sessions", "Requests", "Messages", "Memories", "Plans", "Approvals", "Op records", "Access log"]
OTHER_SECTIONS = [
    "Dashboard",
    "Try a query",
    "Embedding",
    "Failed jobs",
    "Actors",
    "Principals",
    "Daily usage",
    "Tokens",
]


@pytest.mark.parametrize("options", [{}, {**MOBILE_OPTIONS, "color_scheme": "dark"}], ids=["light", "dark phone"])
def test_every_page_is_accessible_fits_the_screen_and_keeps_markup_as_text(new_page, options):
    admin = AdminPage(new_page())
    admin.create_memory(MARKUP)
    calls = [
        Call("shop_orders__find", {"number": 7, "note": MARKUP}),
        Call("system_agents_memory__plan_create", {"title": MARKUP, "steps": [MARKUP]}),
        Call("shop_orders__refund", {"number": 7, "amount": 500, "reason": MARKUP}),
    ]
    admin.send_prompt(MARKUP, calls, MARKUP)
    page = new_page(**options, storage_state=admin.page.context.storage_state())
    admin.page, admin.rows = page, page.locator("#result_list tbody tr")
    page.goto(f"{admin.server.url}/admin/")

    def check_page():
        page.evaluate("document.querySelectorAll('.mx-panel details, .mx-turn details').forEach(d => d.open = true)")
        assert_accessible(page)
        assert page.evaluate("document.documentElement.scrollWidth <= screen.width"), page.url
        assert not page.locator("img[src=x], main b, main script").count()

    for section in OTHER_SECTIONS:
        admin.open_section(section)
        check_page()
    for section in SECTIONS_WITH_ROWS:
        admin.open_customer_section(section)
        check_page()
        admin.open_first_row()
        if section == "Requests":
            page.locator("a.mx-span.model").last.click()
            expect(page.locator("details.part-turn")).to_contain_text(MARKUP)
        if section not in ("Op records", "Access log"):
            admin.assert_contains_text("<img src=x")
        check_page()
