"""Any set of tools works on any protocol."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from agents.actors import Actor, op
from agents.core.ops import Op
from agents.testing.model import Call, Think
from tests.agents.turns.helpers import get_tool_names
from tests.agents.vendors.helpers import PROTOCOL_MODELS, VENDOR_MODELS

UNION = {
    "anyOf": [
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
        {"properties": {"tags": {"type": "array"}, "$filter": {"type": "string", "pattern": r"^\p{L}+$"}}},
    ]
}


@dataclass(frozen=True)
class SchemaOp(Op):
    schema: dict = field(default_factory=dict)

    @property
    def parameters(self):
        return self.schema


def mount_tools(count, description="Reads a gauge."):
    def create_op(number):
        def read(self, ctx) -> int:
            return number

        read.__doc__ = "Reads the barometer on the roof." if number == count - 1 else description
        return op(name=f"gauge_{number:04}", read_only=True)(read)

    return type(
        "Plant", (Actor,), {"mount": "plant", **{f"op{number:04}": create_op(number) for number in range(count)}}
    )


@pytest.mark.parametrize("name", VENDOR_MODELS)
async def test_a_top_level_union_is_adapted(start_server, matrix, name):
    actor = type("Search", (Actor,), {"mount": "search"})
    actor.ops = {"find": SchemaOp("find", lambda self, ctx, id: id, schema=UNION)}
    server = start_server(name, [Call("search__find", {"id": 7}), "Found."])
    turn = await matrix.prompt("search", "Find 7")
    assert (turn.text, turn.calls[0]["result"]) == ("Found.", 7)
    assert {"id", "tags"} <= server.inputs[0].tools[0].parameters["properties"].keys()


@pytest.mark.parametrize("name", PROTOCOL_MODELS)
@pytest.mark.parametrize("count", [130, 1300])
async def test_past_the_limit_a_tool_is_found_by_search(start_server, matrix, name, count):
    mount_tools(count)
    expected = f"plant__gauge_{count - 1:04}"
    search = [Think("No such tool."), Call("search_tools", {"query": "air pressure, barometers"})]
    server = start_server(name, [search, [Think("There."), Call(expected)], "High.", "Welcome."])

    turn = await matrix.prompt("plant", "What is the pressure?")

    assert (turn.text, turn.calls[0]["result"]["tools"][0]["name"], turn.calls[1]["result"]) == (
        "High.",
        expected,
        count - 1,
    )
    assert [expected in get_tool_names(model_input) for model_input in server.inputs] == [False, True, True]
    await matrix.prompt("plant", "Thanks")
    assert server.inputs[-1].tools == server.inputs[0].tools


async def test_every_tool_is_reachable_by_its_name(start_server, matrix):
    mount_tools(130)
    names = [f"plant__gauge_{number:04}" for number in range(130)]
    groups = [names[start : start + 8] for start in range(0, 130, 8)]
    server = start_server(
        "openai:test", [*(Call("search_tools", {"query": " ".join(group)}) for group in groups), "Done."]
    )
    assert (await matrix.prompt("plant", "List them")).text == "Done."
    assert all(
        set(group) <= get_tool_names(model_input) for group, model_input in zip(groups, server.inputs[1:], strict=True)
    )


async def test_definitions_that_exceed_the_tool_budget_are_found_by_search(start_server, matrix):
    mount_tools(30, "Reads a gauge. " * 100)
    searches = [Call("search_tools", {"query": query}) for query in ("zebra", 7, "gauge")]
    server = start_server("openai:test", [searches, "Done."], context_tokens=8000)
    unmatched, invalid, matched = (await matrix.prompt("plant", "Hello")).calls
    assert (unmatched["result"]["tools"], unmatched["result"]["toolCountsByActor"]) == ([], {"plant": 31})
    assert (invalid["error"]["code"], len(matched["result"]["tools"])) == ("invalid", 8)
    assert all(len(str(body["tools"])) < 4500 * 3 for body in server.bodies)


async def test_search_finds_no_tool_that_the_user_may_not_call(start_server, matrix):
    mount_tools(130)
    secret = op(name="open_vault", permission="auth.change_group")(lambda self, ctx: "gold")
    type("Vault", (Actor,), {"mount": "plant.vault", "open_vault": secret})
    start_server("openai:test", [[Call("search_tools", {"query": "vault"}), Call("plant_vault__open_vault")], "No."])
    search, call = (await matrix.prompt("plant", "Open it")).calls
    assert "vault" not in str(search["result"])
    assert call["error"]["code"] == "unknown_op"


async def test_memory_tools_offer_no_argument_that_a_model_is_refused(start_server, matrix):
    server = start_server("openai:test")
    await matrix.prompt("assistant", "Hello")
    memory_tools = [tool for tool in server.inputs[0].tools if "agents_memory" in tool.name]
    assert memory_tools and not any("target" in tool.parameters["properties"] for tool in memory_tools)


async def test_an_op_without_a_schema_is_left_out(start_server, matrix, caplog):
    class Tools(Actor):
        mount = "tools"

        @op
        def good(self, ctx) -> None: ...

        @op
        def bad(self, ctx, callback: Callable[[], None]) -> None: ...

    server = start_server("openai:test")
    assert (await matrix.prompt("tools", "Hello")).phase == "done"
    assert get_tool_names(server.inputs[0]) == {"tools__good", "repl"}
    assert "tools bad is not offered" in caplog.text
