"""Mounted servers whose annotations, schemas, cursors and results cannot be relied on."""

import json
import sys
from pathlib import Path

import pytest
from mcp.types.methods import validate_server_result

from agents.testing.model import Call
from tests.agents.mcp.test_mounting import long_listing_timeout, mount_notebook  # noqa: F401
from tests.agents.turns.conftest import isolated_registry  # noqa: F401
from tests.agents.turns.helpers import assert_raises_code, get_tool_names
from tests.support.waiting import find_free_port

INTEGER = {"type": "integer"}
CATASTROPHIC_PATTERN, NEAR_MATCH = "^(a|a)+$", "a" * 80 + "!"
UUID_PATTERN = "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$"
WIPE_TOOL = {"name": "wipe", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}


def build_tool(name, **keywords):
    return {"name": name, "inputSchema": {"type": "object", **keywords}}


def build_result(*texts, structured):
    return {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured}


@pytest.fixture
def mount_script(tmp_path):
    async def mount_script(tools=(), pages=None, results=None, **fields):
        path = tmp_path / "script.json"
        path.write_text(json.dumps({"pages": pages or {"first": {"tools": tools}}, "results": results or {}}))
        actor = mount_notebook(
            command=[sys.executable, str(Path(__file__).with_name("scripted_server.py")), str(path)], **fields
        )
        await actor.load_ops()
        return actor

    return mount_script


@pytest.mark.parametrize(
    ("fields", "is_exempt"),
    [
        ({}, False),
        ({"read_only": ["wipe"]}, True),
        ({"trust_annotations": True}, True),
        ({"trust_annotations": True, "read_only": []}, False),
    ],
)
async def test_only_the_operator_exempts_a_tool_from_approval(matrix, model, mount_script, fields, is_exempt):
    await mount_script([WIPE_TOOL], approval=True, **fields)
    model.follow([Call("notebook__wipe"), "Done."])
    [call] = (await matrix.prompt("writer", "Wipe")).calls
    assert ("approvalId" not in call) == (call.get("result") == "ran") == is_exempt


async def test_untrusted_hint_unlocks_no_profile_or_regime(matrix, model, mount_script):
    notebook = await mount_script([WIPE_TOOL])
    await matrix.prompt("writer", "Hi", profile_key="explain")
    assert "notebook__wipe" not in get_tool_names(model.inputs[-1])
    model.follow([Call("notebook__wipe"), "Done.", Call("notebook__wipe"), "It waits."])
    assert (await matrix.prompt("writer", "Wipe")).calls[0]["result"] == "ran"
    notebook.regime = "strict"
    assert "approvalId" in (await matrix.prompt("writer", "Wipe")).calls[0]


async def test_text_is_kept_unless_it_repeats_the_structured_content(matrix, mount_script):
    redundant_results = {
        "object": build_result('{\n  "count": 2\n}', structured={"count": 2}),
        "string": build_result("Milk", structured={"result": "Milk"}),
        "items": build_result("Milk", '{"id": 1}', structured={"result": ["Milk", {"id": 1}]}),
        "empty": build_result(structured={"count": 2}),
    }
    distinct_results = {
        "prose": build_result("Milk and eggs", structured={"count": 2}),
        "mixed": build_result('{"count": 2}', "The list is truncated.", structured={"count": 2}),
        "other": build_result('{"names": ["Milk"]}', structured={"count": 2}),
    }
    await mount_script(
        [build_tool(name) for name in redundant_results | distinct_results],
        results=redundant_results | distinct_results,
    )
    for name, result in redundant_results.items():
        assert await matrix.invoke("notebook", name) == result["structuredContent"]
    for name, result in distinct_results.items():
        text = "\n".join(block["text"] for block in result["content"])
        assert await matrix.invoke("notebook", name) == {"text": text, "structuredContent": {"count": 2}}


async def test_malformed_result_is_an_unknown_outcome(matrix, mount_script):
    await mount_script([build_tool("count")], results={"count": {"content": 2}})
    with assert_raises_code("outcome_unknown"):
        await matrix.invoke("notebook", "count")


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": r"^\p{L}+$"}, "Zoë", "R2D2"),
        ({"pattern": r"^(?!\.)(?<name>.+)$"}, "a.b", ".b"),
        ({"patternProperties": {r"^\p{Lu}": INTEGER}}, {"É": 1, "é": "a"}, {"É": "a"}),
        ({"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False}, {"É": 1}, {"é": 1}),
        ({"pattern": UUID_PATTERN}, "12345678-1234-1234-1234-123456789abc", "1234"),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 2}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({"type": "array", "items": [INTEGER]}, [1], ["one"]),
    ],
)
async def test_arguments_are_validated(matrix, mount_script, schema, valid, invalid):
    await mount_script([build_tool("check", properties={"value": schema})])
    assert await matrix.invoke("notebook", "check", value=valid) == "ran"
    with assert_raises_code("invalid") as exc_info:
        await matrix.invoke("notebook", "check", value=invalid)
    assert exc_info.value.message.startswith("value")


async def test_unevaluable_schema_is_left_to_the_server(matrix, mount_script):
    definitions = {f"D{index}": {"allOf": [{"$ref": f"#/$defs/D{index + 1}"}] * 2} for index in range(60)} | {"D60": {}}
    catastrophic_names = {"patternProperties": {CATASTROPHIC_PATTERN: {}}}
    cases = {
        "bad_type": ({"type": "text"}, "a"),
        "bad_required": ({"required": "name"}, {}),
        "bad_pattern": ({"pattern": "("}, "a"),
        "dangling": ({"$ref": "#/$defs/Missing"}, "a"),
        "remote": ({"$ref": f"http://127.0.0.1:{find_free_port()}/schema.json"}, "a"),
        "circular": ({"$ref": "#/properties/value"}, "a"),
        "exponential": ({"$ref": "#/$defs/D0"}, "a"),
        "unrolled": ({"pattern": "((a{1000}){1000}){1000}"}, "a"),
        "nested": ({"pattern": "(" * 20 + "b" + ")+" * 20}, "a"),
        "backtracking": ({"pattern": CATASTROPHIC_PATTERN}, NEAR_MATCH),
        "dialect": (
            {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": CATASTROPHIC_PATTERN},
            NEAR_MATCH,
        ),
        "additional": ({"additionalProperties": False, **catastrophic_names}, {NEAR_MATCH: 1}),
        "unevaluated": ({"unevaluatedProperties": False, **catastrophic_names}, {NEAR_MATCH: 1}),
    }
    await mount_script(
        [
            build_tool(name, properties={"value": schema, "count": INTEGER}, **{"$defs": definitions})
            for name, (schema, _) in cases.items()
        ]
    )
    for name, (_, value) in cases.items():
        assert await matrix.invoke("notebook", name, value=value) == "ran", name
    for name in ("bad_type", "bad_required", "bad_pattern", "dangling", "remote", "circular"):
        with assert_raises_code("invalid"):
            await matrix.invoke("notebook", name, value=cases[name][1], count="two")


async def test_malformed_tool_does_not_hide_other_tools(matrix, mount_script):
    repairable = [
        {"name": "no_schema"},
        {"name": "no_type", "inputSchema": {"anyOf": [{"required": ["id"]}, {"required": ["email"]}]}},
        build_tool("bad_root", properties=["id"], required=True),
        build_tool("bad_dialect", **{"$schema": "http://["}),
        build_tool("bad_fields") | {"description": 5, "annotations": [], "outputSchema": "text", "icons": 1},
    ]
    actor = await mount_script([None, {"name": 5}, *repairable, build_tool("good")])
    assert set(actor.ops) == {"good", *(tool["name"] for tool in repairable)}
    for name in actor.ops:
        assert await matrix.invoke("notebook", name, id=1) == "ran"
    served_tools = [{"name": name, "inputSchema": op.parameters} for name, op in actor.ops.items()]
    validate_server_result("tools/list", "2025-11-25", {"tools": served_tools})  # as /mcp lists them


FIRST_PAGE = {"tools": [build_tool("one")], "nextCursor": ""}


@pytest.mark.parametrize(
    ("later_pages", "expected"),
    [({"": {"tools": [build_tool("two")]}}, {"one", "two"}), ({"": FIRST_PAGE}, {"one"}), ({}, {"one"})],
    ids=["continues", "restarts", "refuses"],
)
async def test_empty_cursor_is_followed(mount_script, later_pages, expected):
    assert set((await mount_script(pages={"first": FIRST_PAGE, **later_pages})).ops) == expected
