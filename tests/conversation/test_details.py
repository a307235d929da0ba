"""An entry's parts survive storage, and rows of schema 0001 still load."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversation.details import Details, build_details, build_entry
from conversation.entries import Entry, ProviderData, Reasoning, Text, ToolCall, ToolResult

texts = st.text("aé😀 \n", max_size=5)
provider_data = st.none() | st.builds(ProviderData, texts, st.dictionaries(texts, texts, max_size=2), texts)
parts = st.one_of(
    st.builds(Text, texts, provider_data=provider_data),
    st.builds(Reasoning, texts, provider_data=provider_data),
    st.builds(ToolCall, texts, texts, texts, provider_data=provider_data),
    st.builds(ToolResult, texts, texts, st.booleans()),
)


def load_entry(role, content, stored):
    return build_entry(role, content, msgspec.convert(stored, Details | None))


@given(st.lists(parts, max_size=6))
def test_parts_round_trip_in_order(parts):
    entry = Entry.from_parts("assistant", parts)
    assert load_entry(entry.role, entry.content, msgspec.to_builtins(build_details(entry))) == entry


def test_text_is_stored_once():
    entry = Entry.from_parts("assistant", [Text("A long reply."), ToolCall("a", "find", "{}")])
    assert b"long" not in msgspec.json.encode(build_details(entry))


CALL = {"id": "a", "name": "find", "arguments": "{}"}
SIGNATURE = {"model": "openai:gemini", "fields": {"extra_content": {"google": "s"}}}


@pytest.mark.parametrize(
    ("role", "stored", "expected"),
    [
        ("tool", {"call_id": "a", "failed": True}, [ToolResult("a", "Text", failed=True)]),
        (
            "assistant",
            {"calls": [{**CALL, "opaque": SIGNATURE}]},
            [Text("Text"), ToolCall(**CALL, provider_data=ProviderData(**SIGNATURE))],
        ),
        (
            "assistant",
            {"calls": [CALL], "opaque": {"model": "m", "fields": {"reasoning_content": "Hm"}}},
            [
                Reasoning("Hm", provider_data=ProviderData("m", {"field": "reasoning_content"})),
                Text("Text"),
                ToolCall(**CALL),
            ],
        ),
        (
            "assistant",
            {"calls": [CALL], "opaque": {"model": "m", "fields": {"thinking": [{"thinking": "Hm", "signature": "s"}]}}},
            [Reasoning("Hm", provider_data=ProviderData("m", {"signature": "s"})), Text("Text"), ToolCall(**CALL)],
        ),
    ],
)
def test_a_row_of_schema_0001_loads(role, stored, expected):
    assert list(load_entry(role, "Text", stored).parts) == expected
