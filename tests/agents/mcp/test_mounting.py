"""A real MCP server, mounted as an actor."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from agents import client
from agents.actors import Actor
from agents.core.registry import registry
from agents.mcp import McpActor, McpServer, catalog
from agents.mcp import actor as mcp_actor
from agents.testing.model import Call
from agents.testing.model_server import ModelServer
from conversation.errors import Unavailable
from tests.agents.server_fixtures import SHOP, create_user_client
from tests.agents.turns.conftest import isolated_registry  # noqa: F401
from tests.agents.turns.helpers import AGENTS_MOUNT, assert_raises_code, get_tool_names
from tests.support.server import Server
from tests.support.waiting import find_free_port, is_listening, wait_until

NOTEBOOK_COMMAND = [sys.executable, str(Path(__file__).with_name("notebook.py"))]


@contextmanager
def serve_over_http(port):
    with subprocess.Popen([*NOTEBOOK_COMMAND, str(port)]) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


@pytest.fixture
def url():
    with serve_over_http(find_free_port()) as address:
        yield address


@pytest.fixture(autouse=True)
def long_listing_timeout(monkeypatch):
    monkeypatch.setattr(mcp_actor, "FIRST_LISTING_SECONDS", 60)


def mount_notebook(**fields):
    """Mount `McpServer(**fields)` at `notebook`, with a `writer` actor that uses it, and return the McpActor."""

    class Notebook(McpActor):
        mount = "notebook"
        server = McpServer(**fields)

    class Writer(Actor):
        mount = "writer"
        uses = ["notebook"]

    return Notebook


async def test_regimes_profiles_approvals_and_traces_apply_to_tools(matrix, model, url):
    await mount_notebook(url=url, approval=True, trust_annotations=True).load_ops()

    class ActorWithoutTools(Actor):
        mount = "loner"

    await matrix.prompt("loner", "Hi")
    assert not any(name.startswith("notebook") for name in get_tool_names(model.inputs[-1]))
    await matrix.prompt("writer", "Hi", profile_key="explain")
    assert get_tool_names(model.inputs[-1]) == {"notebook__read", "notebook__about", "repl"}

    model.follow([Call("notebook__notes_write", {"text": "Milk", "function": "x"}), "It waits.", "Written."])
    [pending_call] = (await matrix.prompt("writer", "Note milk")).calls
    assert await matrix.invoke("notebook", "read") == {"result": []}
    report = await matrix.ended(await matrix.decide(pending_call["approvalId"]))
    assert await matrix.invoke("notebook", "read") == {"result": ["Milk"]}
    trace = await matrix.invoke(AGENTS_MOUNT, "$traceQuery", traceId=report.frames[0].trace_id)
    assert [span["op"] for span in trace["spans"][-1]["children"]] == ["notes.write"]


async def test_invalid_arguments_tool_errors_timeouts_and_non_text_results(matrix, url):
    mount_notebook(url=url, timeout=1)
    with assert_raises_code("invalid") as exc_info:
        await matrix.invoke("notebook", "notes.write", text=5)
    assert exc_info.value.message.startswith("text: ")
    with assert_raises_code("tool_failed") as exc_info:
        await matrix.invoke("notebook", "fail")
    assert "The notebook is full." in exc_info.value.message
    with assert_raises_code("outcome_unknown"):
        await matrix.invoke("notebook", "wait")
    assert await matrix.invoke("notebook", "draw") == "a\ufffdb\n[image/png left out]"


async def test_operator_selects_the_enabled_and_read_only_tools(url):
    notebook = mount_notebook(url=url, tools=["read", "draw"], read_only=["draw"])
    await notebook.load_ops()
    assert {name: op.read_only for name, op in notebook.ops.items()} == {"draw": True, "read": False}


async def test_each_principal_gets_a_separate_process_without_the_sites_secrets(matrix, outsider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    mount_notebook(command=NOTEBOOK_COMMAND, connections=1, credentials=lambda ctx: {"WHO": ctx.user.get_username()})
    await matrix.invoke("notebook", "notes.write", text="Mine")
    assert await matrix.invoke("notebook", "read") == {"result": ["Mine"]}
    process_info = await matrix.invoke("notebook", "about")
    assert process_info["environment"]["WHO"] == "owner" and "OPENAI_API_KEY" not in process_info["environment"]
    assert await matrix.acting_as(outsider.user).invoke("notebook", "read") == {"result": []}
    await asyncio.to_thread(wait_until, lambda: not psutil.pid_exists(process_info["pid"]))  # evicted, as connections=1


async def test_crashed_shared_server_is_restarted_and_the_call_is_not_retried(matrix, outsider):
    mount_notebook(command=NOTEBOOK_COMMAND, shared=True)
    await matrix.invoke("notebook", "notes.write", text="Ours")
    assert await matrix.acting_as(outsider.user).invoke("notebook", "read") == {"result": ["Ours"]}
    with assert_raises_code("outcome_unknown"):
        await matrix.invoke("notebook", "crash")
    assert await matrix.invoke("notebook", "read") == {"result": []}


async def test_unavailable_server_fails_no_turn_and_its_tools_load_when_it_starts(matrix, model):
    port = find_free_port()
    notebook = mount_notebook(url=f"http://127.0.0.1:{port}/mcp")
    with assert_raises_code("unavailable"):
        await matrix.invoke("notebook", "read")
    assert (await matrix.prompt("writer", "Hi")).phase == "done"
    with serve_over_http(port):
        wait_until(lambda: notebook.is_listed)
        model.follow([Call("notebook__read"), "Empty.", Call("notebook__read"), "Away."])
        assert (await matrix.prompt("writer", "Read")).calls[0]["result"] == {"result": []}
    outage_report = await matrix.prompt("writer", "Again")
    assert (outage_report.phase, outage_report.calls[0]["error"]["code"]) == ("done", "unavailable")
    with serve_over_http(port):
        assert await matrix.invoke("notebook", "read") == {"result": []}


async def test_unresponsive_server_is_awaited_only_once(monkeypatch):
    monkeypatch.setattr(mcp_actor, "FIRST_LISTING_SECONDS", 0.05)
    notebook = mount_notebook(command=[sys.executable, "-c", "import sys; sys.stdin.read()"])
    for _ in range(2):
        with pytest.raises(Unavailable):
            await notebook.load_ops()


async def test_relisting_unchanged_tools_keeps_the_registry_version(monkeypatch, url):
    monkeypatch.setattr(catalog, "RELIST_SECONDS", 0.01)
    listings, list_tools = [], catalog._list_tools
    monkeypatch.setattr(catalog, "_list_tools", lambda connections: listings.append(1) or list_tools(connections))
    await mount_notebook(url=url).load_ops()
    version = registry.version
    wait_until(lambda: len(listings) > 3)
    assert registry.version == version


@pytest.mark.parametrize("header", ["x-key", "X-Key"])
def test_a_sync_view_calls_a_tool_with_its_users_own_key(owner, url, header):
    mount_notebook(url=url, headers={"x-key": "site"}, credentials=lambda ctx: {header: ctx.user.get_username()})
    assert [client.invoke(owner.user, "notebook", "about")["key"] for _ in range(2)] == ["owner", "owner"]


def test_configured_servers_serve_the_first_turn_and_stop_with_the_site():
    servers = {"notebook": {"command": NOTEBOOK_COMMAND, "shared": True}, "gone": {"command": ["/no/such/program"]}}
    with (
        ModelServer([Call("notebook__about"), "Seen."]) as model,
        Server(model.environment | SHOP | {"MATRIX_MCP_SERVERS": json.dumps(servers)}) as server,
    ):
        user = create_user_client(server)
        wait_until(lambda: any(actor["mount"] == "notebook" and actor["ops"] for actor in user.items("/actors")))
        assert user.prompt("Look")["text"] == "Seen."
        child = psutil.Process(json.loads(model.inputs[-1].entries[-1].content)["pid"])
        assert server.stop() == 0
        assert not child.is_running()
        assert "The MCP server at gone does not answer" in server.log and "Traceback" not in server.log
