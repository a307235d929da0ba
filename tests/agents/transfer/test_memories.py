"""Importing memories from CSV, JSON Lines and Mem0 exports."""

import json
from datetime import UTC, datetime

import pytest

from agents.services.transfer.sources.times import parse_time
from conversation.errors import Forbidden, Invalid
from memory import revising
from tests.agents.transfer.helpers import build_mem0_item, build_zip, load_current_memories, run_import

TEA = "I like tea, not café."
TABLE = f'content,created_at\nI work at Birch.,2026-03-01\n"{TEA}",\n'
LINES = [{"content": "I work at Birch.", "createdAt": "2026-03-01"}, {"text": TEA}]


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r"),
        TABLE.encode("utf-16"),
        f"```csv\n{TABLE}```\n",
        f"sep=;\nMy memories;\n\n Memory ;Created At;;\nI work at Birch.;1 March 2026;;\n;;\n{TEA};\n",
        f"id\tDate\tFact\n1\t2026/03/01\tI work at Birch.\n2\t\t{TEA}",
        "\n\n".join(map(json.dumps, LINES)),
        json.dumps(LINES, indent=2).encode("utf-16"),
        build_zip({"memories.csv": TABLE}),
    ],
    ids=range(10),
)
def test_every_format_and_encoding_imports_the_same_memories(owner, content):
    run_import(owner, content)
    assert load_current_memories(owner) == ["I work at Birch.", TEA]
    assert owner.memories.earliest("pk").created_at == datetime(2026, 3, 1, tzinfo=UTC)
    assert run_import(owner, content).skipped == {"already imported": 2}


def test_one_column_needs_no_quotes(owner):
    run_import(owner, f"memory\n{TEA}\n")
    assert load_current_memories(owner) == [TEA]


def test_row_numbers_are_not_used_as_external_ids(owner):
    run_import(owner, "id,content\n1,First file")
    run_import(owner, "id,content\n1,Second file")
    assert load_current_memories(owner) == ["First file", "Second file"]


@pytest.mark.parametrize("text", ["1772366400", "1772366400000", "2026-03-01 13:00+01:00", "Mar 1, 2026 12:00 PM UTC"])
def test_unambiguous_times_are_parsed(text):
    assert parse_time(text) == datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("text", ["01/02/2026", "March 2026", "46082", "soon", "1 March 2026 9:00 CST", "0001-01-01"])
def test_ambiguous_times_are_rejected(text):
    with pytest.raises(Invalid, match="unclear"):
        parse_time(text)


def test_mem0_pages_are_imported_and_unusable_items_are_skipped(owner):
    pages = [
        {"count": 5, "next": "2", "results": [build_mem0_item("Likes tea"), build_mem0_item(None, id="b")]},
        {
            "results": [
                build_mem0_item("Old", id="c", expiration_date="2020-01-01"),
                build_mem0_item("x" * 60_000, id="d"),
                7,
            ]
        },
    ]
    report = run_import(owner, "\n".join(map(json.dumps, pages)))
    assert load_current_memories(owner) == ["Likes tea"]
    assert set(report.skipped) == {"empty memory", "expired memory", "invalid memory", "not a conversation or a memory"}


def test_a_newer_dump_updates_a_memory_but_does_not_undo_an_edit(owner):
    run_import(owner, [build_mem0_item("Works at Alder")])
    newer_dump = [build_mem0_item("Works at Birch", updated_at="2026-04-01T00:00:00Z")]
    assert run_import(owner, newer_dump).updated == 1
    assert load_current_memories(owner) == ["Works at Birch"]
    revising.edit(owner.memories.get(state="current"), "Works at Cedar")
    assert run_import(owner, newer_dump).updated == 0
    assert load_current_memories(owner) == ["Works at Cedar"]


def test_a_dump_of_several_users_requires_source_user(owner):
    dump = [build_mem0_item("Ada's", id="a", user_id="ada"), build_mem0_item("Bo's", id="b", user_id="bo")]
    with pytest.raises(Invalid, match="several users"):
        run_import(owner, dump)
    assert run_import(owner, dump, source_user="bo").skipped == {"memory of another user": 1}
    assert load_current_memories(owner) == ["Bo's"]


def test_an_upload_cannot_write_to_a_forbidden_actor(owner, vault):
    with pytest.raises(Forbidden):
        run_import(owner, ["Let me in"], target="vault", by_operator=False)
    assert run_import(owner, [{"content": "Let me in", "target": "vault"}], by_operator=False).added.total() == 0
    run_import(owner, ["Put here by the operator"], target="vault")
    assert owner.memories.get().mount == "vault"
