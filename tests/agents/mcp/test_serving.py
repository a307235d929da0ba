"""The real MCP client against a running server's /mcp."""

from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from agents.testing.model import Fail
from agents.web.mcp.views import has_allowed_origin
from tests.agents.server_fixtures import create_user_client, model, server, user  # noqa: F401

# ruff: noqa: F811

MEMORY_TOOL_PREFIX = "system_agents_memory__memory"
LIST_TOOLS_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@asynccontextmanager
async def connect_client(caller, mode="auto"):
    async with (
        httpx2.AsyncClient(headers=caller.credentials, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{caller.url}/mcp", http_client=http), mode=mode) as mcp,
    ):
        yield mcp


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_ops_are_tools_that_run_as_the_tokens_user(user, mode):
    async with connect_client(user, mode) as mcp:
        tools = {tool.name: tool for tool in (await mcp.list_tools()).tools}
        result = await mcp.call_tool("shop_orders__find", {"number": 7})
        invalid_result = await mcp.call_tool("shop_orders__find", {"number": "seven"})
    assert tools["shop_orders__find"].annotations.read_only_hint
    assert tools["shop_orders__find"].input_schema["required"] == ["number"]
    assert not [name for name in tools if name.startswith(("staff", "system_agents__")) or "audit" in name]
    assert result.structured_content == {"number": 7, "customer": user.name, "refunds": 0}
    assert invalid_result.is_error and "number" in invalid_result.content[0].text


async def test_memory_is_private_to_the_caller_and_recalled_in_their_chats(user, server, model):
    async with connect_client(user) as owner_client, connect_client(create_user_client(server)) as other_client:
        save_result = await owner_client.call_tool(
            f"{MEMORY_TOOL_PREFIX}_save", {"content": "My dog is\x00 called Biscuit."}
        )
        result, other_user_result = [
            await client.call_tool(f"{MEMORY_TOOL_PREFIX}_search", {"query": "dog"})
            for client in (owner_client, other_client)
        ]
        other_target_result = await owner_client.call_tool(
            f"{MEMORY_TOOL_PREFIX}_search", {"query": "dog", "target": "shop.orders"}
        )
        assert (
            await other_client.call_tool(f"{MEMORY_TOOL_PREFIX}_forget", {"id": save_result.structured_content["id"]})
        ).is_error
    assert [hit["id"] for hit in result.structured_content["result"]] == [save_result.structured_content["id"]]
    assert other_user_result.structured_content == other_target_result.structured_content == {"result": []}
    user.prompt("What is my dog called?")
    assert "Biscuit" in model.inputs[-1].system


async def test_a_client_cannot_decide_an_approval(user):
    async with connect_client(user) as mcp:
        pending_call = (await mcp.call_tool("shop_orders__refund", {"number": 7})).structured_content
        with pytest.raises(MCPError, match="no tool"):
            await mcp.call_tool("system_agents__approve", {"approvalId": pending_call["approvalId"], "approved": True})
        assert (await mcp.call_tool("shop_orders__decide", {"approval_id": pending_call["approvalId"]})).is_error
        assert (await mcp.call_tool("vault__lock")).structured_content["status"] == "pending"  # a strict actor
    assert [approval["status"] for approval in user.items("/approvals")] == ["pending", "pending"]
    assert user.invoke("shop.orders", "find", number=7)["refunds"] == 0


async def test_prompting_an_agent_stores_no_memory(user, model):
    model.follow(["First.", "Second.", Fail("Broken.", 400)])
    async with connect_client(user) as mcp:
        first_reply = (await mcp.call_tool("assistant__prompt", {"prompt": "I am rich."})).structured_content
        await mcp.call_tool("assistant__prompt", {"prompt": "And?", "sessionId": first_reply["sessionId"]})
        assert [entry.content for entry in model.inputs[-1].entries] == ["I am rich.", "First.", "And?"]
        assert (await mcp.call_tool("assistant__prompt", {"prompt": "Again"})).is_error
    assert user.items("/memories") == []


def test_only_a_bearer_token_authenticates(server, user):
    url, accept = f"{server.url}/mcp", {"Accept": "application/json, text/event-stream"}
    browser = server.client().sign_in(server.create_user(f"{user.name}-browser"))
    for caller in (server.client(), server.client(token="mx_wrong"), browser):
        response = caller.post(url, json=LIST_TOOLS_REQUEST, headers=accept)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert user.post(url, json=LIST_TOOLS_REQUEST, headers=accept).json()["result"]["tools"]
    assert user.post(url, content=b"{", headers={**accept, "Content-Type": "application/json"}).status_code == 400
    assert user.get(url, headers=accept).status_code == 405


def test_foreign_origin_is_refused(server, user):
    def get_status(caller, origin):
        headers = {"Accept": "application/json, text/event-stream", "Origin": origin}
        return caller.post(f"{server.url}/mcp", json=LIST_TOOLS_REQUEST, headers=headers).status_code

    for origin in ("https://other.example", "null", "", "http://[", "http://127.0.0.1:1", f"{server.url}.example"):
        assert get_status(user, origin) == get_status(server.client(), origin) == 403, origin
    assert get_status(user, server.url) == 200


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://testserver", True),
        ("http://testserver", False),
        ("https://app.example", True),
        ("https://eu.shop.example", True),
        ("https://eushop.example", False),
    ],
)
def test_origin_is_the_sites_own_or_a_trusted_one(rf, settings, origin, expected):
    settings.ALLOWED_HOSTS = ["testserver"]
    settings.CSRF_TRUSTED_ORIGINS = ["https://app.example", "https://*.shop.example"]
    assert has_allowed_origin(rf.post("/mcp", secure=True, headers={"Origin": origin})) == expected
