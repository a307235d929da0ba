"""Tests that test_released_docs.py copies into the sample host project, beside the docs' unnamed code blocks."""

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

from asgiref.sync import sync_to_async
from django.core.management import call_command
from django.utils.module_loading import import_string
from shop.models import Order, Store


def test_the_settings_asgi_application_and_admin_site_load(settings):
    call_command("check")
    assert callable(import_string(settings.ASGI_APPLICATION))


def test_the_page_embeds_the_chat(client, matrix_user):
    Store.objects.create(domain="testserver")
    Order.objects.create(number=7, customer=matrix_user)
    client.force_login(matrix_user)
    assert 'target="shop.orders"' in client.get("/orders/7").text
    assert client.get("/assistant/").status_code == 200


async def test_the_client_example(matrix, matrix_user):
    await Order.objects.acreate(number=7, customer=matrix_user)
    namespace = {"user": matrix_user, "request": SimpleNamespace(user=matrix_user, store=SimpleNamespace(pk="north"))}
    # The example has both synchronous statements, which run in a thread, and statements with `await`.
    for statement in filter(None, Path("client_example.py").read_text().splitlines()):
        code = compile(statement, "client_example.py", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if coroutine := await sync_to_async(eval)(code, namespace):
            await coroutine
    assert namespace["answer"]["accepted"]
    assert namespace["order"] == {"number": 7, "status": "shipped"}


def test_the_memory_example(matrix_user):
    namespace = runpy.run_path("memory_example.py", {"user": matrix_user})
    [hit] = namespace["hits"]
    assert hit.memory.content == "Prefers delivery on Fridays"
    assert hit.score > 0
    assert not namespace["search"].search(namespace["reader"], "delivery")


def test_the_mcp_example():
    """Runs last, because defining the actor registers it."""
    assert runpy.run_path("mcp_example.py")["Tickets"].server.approval is True
