"""A project with its own users, tenants, API, consumer and admin site, after following docs/django.md."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from openai import OpenAI
from playwright.sync_api import expect
from websockets.sync.client import connect

from agents.testing.model import Call, Sleep
from tests.host.hosting import ADA, BOB
from tests.support.browser import sign_in
from tests.support.client import Client
from tests.support.waiting import wait_until

TIMEOUT_MS = 30_000  # milliseconds
PROMPTING_VIEWS = """
from django.db import transaction
from django.http import JsonResponse
from agents import client

def ask(request):
    answer = client.prompt(request.user, "shop.orders", request.GET["text"], tenant=request.store.pk)
    transaction.set_rollback("undo" in request.GET)
    return JsonResponse(answer)

@transaction.non_atomic_requests
async def ask_and_wait(request):
    user = await request.auser()
    return JsonResponse(await client.prompt(user, "shop.orders", "Wait", tenant=request.store.pk, blocking=True))

urlpatterns += [path("ask", ask), path("ask-and-wait", ask_and_wait)]
"""
FINDING_A_TOKEN = """
from agents.policy import tokens
from conversation.principals import principal_for
from shop.models import Customer

customer = Customer.objects.create(email="cy@example.com", preferences={"sizes": [1, 2]})
_, secret = tokens.issue_token(principal_for(customer, "north"), "test")
principal = tokens.find_tokens([secret])[secret].principal
print(principal.tenant, principal.user.pk == customer.pk, repr(principal.user.preferences))
"""
WITH_LIFESPAN = """
from django.core.handlers.asgi import ASGIHandler

async def theirs(scope, receive, send, site=ASGIHandler()):
    if scope["type"] != "lifespan":
        return await site(scope, receive, send)
    for _ in range(2):
        event = (await receive())["type"]
        with open("lifespan", "a") as heard:
            heard.write(f"{event} ")
        await send({"type": f"{event}.complete"})

application = with_matrix(theirs)
"""


def create_api_client(url, email=ADA):
    """Signed in by the host's own authentication."""
    client = Client(f"{url}/assistant")
    client.credentials = {"X-Api-Key": email}
    client.headers.update(client.credentials)
    return client


def create_signed_in_client(url, email):
    return Client(url).sign_in(email)


@pytest.mark.parametrize("server_kind", ["runserver", "wsgi"])
def test_a_customer_chats_through_the_embedded_element(host, model, page, server_kind):
    model.follow([Call("shop_orders__refund", {"number": 1}), "Please confirm.", "It is refunded."])
    with host.serve(server_kind) as url:
        sign_in(page, Client(url), ADA)
        page.get_by_role("textbox", name="Message", exact=True).fill("Refund this order")
        page.get_by_role("button", name="Send", exact=True).click()
        expect(page.locator("matrix-markdown").last).to_have_text("Please confirm.", timeout=TIMEOUT_MS)
        assert re.search(r"order\W+1\b", model.inputs[0].system)
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.locator("matrix-markdown").last).to_have_text("It is refunded.", timeout=TIMEOUT_MS)
        page.goto(f"{url}/assistant/")
        expect(page.locator("matrix-markdown").last).to_have_text("It is refunded.", timeout=TIMEOUT_MS)
        page.wait_for_load_state("networkidle")  # runserver cannot exit with a request inside sync middleware
        page.close()
    assert host.database.sql("SELECT status FROM shop_order ORDER BY number") == [("refunded",), ("shipped",)]


@pytest.mark.parametrize("server_kind", ["daphne", "uvicorn", "wsgi"])
def test_the_hosts_own_routes_and_ours_work_side_by_side(host, server_kind):
    host.append("mysite/urls.py", PROMPTING_VIEWS)
    with host.serve(server_kind) as url:
        browser, ada = create_signed_in_client(url, ADA), create_api_client(url)
        assert browser.get(f"{url}/api/store").json() == {"domain": "127.0.0.1"}
        assert ada.get("/docs").status_code == httpx2.get(f"{url}/assistant/healthz").status_code == 200
        if server_kind != "wsgi":
            with connect(url.replace("http", "ws") + "/ws/echo", proxy=None) as echo:
                echo.send("ours")
                assert echo.recv(60) == "ours"
        with ada.socket() as socket:
            socket.send(json.dumps({"target": "shop.orders", "op": "$prompt", "payload": {"prompt": "Socket"}}))
            wait_until(lambda: json.loads(socket.recv(60))["payload"].get("phase") == "done")

        browser.get(f"{url}/ask", params={"text": "Undone", "undo": 1}).raise_for_status()
        browser.get(f"{url}/ask", params={"text": "Kept"}).raise_for_status()
        answer = browser.get(f"{url}/ask-and-wait").json()
        contents = [message["content"] for message in ada.items(f"/sessions/{answer['sessionId']}/messages")]
        assert contents == ["Socket", "OK.", "Kept", "OK.", "Wait", "OK."]


def test_a_token_gives_the_hosts_user_with_its_uuid_and_json(host):
    assert host.manage("shell", "-c", FINDING_A_TOKEN).stdout.endswith("north True {'sizes': [1, 2]}\n")


def test_only_the_hosts_actors_are_exposed_and_tenants_share_nothing(host, model):
    with host.serve("serve") as url:
        ada, elsewhere = create_api_client(url), create_api_client(url)
        elsewhere.headers["Host"] = "localhost"
        assert [actor["mount"] for actor in ada.items("/actors") if "system." not in actor["mount"]] == ["shop.orders"]
        assert Client(f"{url}/assistant").get("/me").status_code == 401
        assert ada.post("/tokens", json={"name": "mine"}).status_code == 403
        assert ada.post("/import", files={"file": b"[]"}).status_code == 403
        for route in ("v1/chat/completions", "mcp"):
            refused = ada.post(f"{url}/assistant/{route}", json={})
            assert refused.status_code == 404 and "FEATURES" in refused.json()["error"]["message"]

        ada.prompt("My dog is called Biscuit.", "shop.orders")
        for other in (elsewhere, create_api_client(url, BOB)):
            assert other.items("/sessions") == []
            other.prompt("What is my dog called?", "shop.orders")
            assert "Biscuit" not in repr(model.inputs[-1])
        assert elsewhere.get("/me").json()["tenant"] == "localhost"


def test_our_admin_pages_open_on_the_hosts_own_site(host):
    with host.serve("serve") as url:
        create_api_client(url).prompt("My dog is called Biscuit.", "shop.orders")
        staff = create_signed_in_client(url, BOB)

        def get_page(path):
            return staff.get(f"{url}{path}", follow_redirects=True).raise_for_status().text

        lists = set(re.findall(r'href="(/office/matrix_\w+/\w+/)"', get_page("/office/")))
        list_pages = "".join(get_page(path + query) for path in lists for query in ("", "?q=ada"))
        rows = set(re.findall(r'href="(/office/\w+/\w+/[\w-]+/change/)', list_pages))
        assert len(lists) > 10 and ADA in list_pages and "Biscuit" in "".join(map(get_page, rows))


def test_uvicorn_lets_a_turn_finish_and_runs_the_hosts_own_lifespan(host, model):
    host.append("mysite/asgi.py", WITH_LIFESPAN)
    model.follow([[Sleep(2), "Late."]])
    with host.serve("uvicorn") as url:
        create_api_client(url).prompt("Hi", "shop.orders", blocking=False)
    assert host.database.sql("SELECT status FROM matrix_conversation_request") == [("done",)]
    assert (host.directory / "lifespan").read_text() == "lifespan.startup lifespan.shutdown "


def test_a_burst_cannot_fill_the_pool_with_the_middlewares_connections(host):
    host.append("mysite/settings.py", 'DATABASES["default"]["OPTIONS"]["pool"] = {"min_size": 2, "timeout": 20}')
    with host.serve("uvicorn") as url, ThreadPoolExecutor(12) as callers:
        ada = create_api_client(url)
        assert set(callers.map(lambda _: ada.get("/sessions").status_code, range(24))) == {200}


def test_features_are_switched_on_under_the_prefix(host):
    host.append("mysite/settings.py", 'MATRIX["FEATURES"] = ["tokens", "openai"]')
    token = host.manage("token", ADA, "--tenant", "127.0.0.1").stdout.strip()
    with host.serve("uvicorn") as url, OpenAI(base_url=f"{url}/assistant/v1", api_key=token) as openai:
        answer = openai.chat.completions.create(model="shop.orders", messages=[{"role": "user", "content": "Hi"}])
        assert [session["sessionId"] for session in create_api_client(url).items("/sessions")] == [
            answer.matrix["sessionId"]
        ]


def test_the_documented_tests_pass_and_the_package_is_typed(host):
    host.apply_docs_page("testing.md")
    assert "2 passed" in host.run("-m", "pytest", "-q").stdout
    marker = "import importlib.resources as r; assert (r.files('agents') / 'py.typed').is_file()"
    host.run("-c", marker)
