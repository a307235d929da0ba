"""Exporting a principal's data and importing it again."""

import json

import pytest
from django.core.management import CommandError, call_command

from agents.core.registry import registry
from agents.models import ActorState
from agents.remembering import readers
from agents.remembering.readers import reader_for
from agents.services.transfer import importer
from conversation.entries import Entry, ToolCall, ToolResult
from conversation.errors import Invalid
from conversation.models import Request, Session
from conversation.transcript import NewMessage, append_messages, set_session_state
from memory import episodes, plans, revising, store
from memory.indexing.words import compute_digest
from memory.search import search
from tests.agents.transfer.helpers import load_current_memories, load_transcript, run_export, run_import
from tests.memory.support import build_location, get_or_create_session


@pytest.fixture
def full_export(owner):
    """Create at least one row of every exported type for `owner`, and return the export."""
    session = Session.objects.create(principal=owner, key="main", target_key="assistant", title="Jobs")
    Session.objects.create(principal=owner, key="sub", target_key="gone", origin="agent", parent=session)
    turn = [
        Entry("user", "I work at Alder."),
        Entry.from_parts("assistant", [ToolCall("c1", "find", '{"b": 1, "a": 2}')]),
        Entry.from_parts("tool", [ToolResult("c1", "{}")]),
        Entry("assistant", "Noted.\n\u2028é"),
    ]
    append_messages(session, [NewMessage(entry, "r1") for entry in turn])
    set_session_state(session.pk, "repl_state", '{"x":1}')
    set_session_state(session.pk, "snapshot", '{"mount":"assistant"}')
    location = readers.build_location(owner, registry.get("assistant"), session)
    episodes.save_episode(location, "I work at Alder.", "r1")
    superseded_memory = store.save(location, "Works at Alder", sources=[compute_digest("I work at Alder.")])
    revising.supersede_fact(
        superseded_memory, store.save(location, "Works at Birch", external_id="job", source_url="https://example.com/")
    )
    revising.edit(revising.edit(store.save(location, "Likes tea", level="session"), "Likes coffee"), "Likes tea")
    revising.forget(store.save(location, "A secret"))
    plans.create(owner.pk, "assistant", "Apply", ["Write"])
    plans.complete(owner.pk, "assistant")
    plans.create(owner.pk, "assistant", "Move", [{"text": "Pack", "done": True}])
    ActorState.objects.create(principal=owner, mount="assistant", state={"credits": 3})
    return run_export(owner)


def normalize_export(export):
    """Parse the lines of `export`, replacing each memory reference with the content that it refers to."""
    lines = [json.loads(line) for line in export.splitlines()]
    contents = {line["ref"]: line["content"] for line in lines if "ref" in line}
    reference_keys = ("ref", "supersededBy", "correctedBy")
    return [{key: contents[value] if key in reference_keys else value for key, value in line.items()} for line in lines]


@pytest.mark.parametrize("batch_records", [1, 500])
def test_an_export_round_trips_without_loss(full_export, outsider, monkeypatch, batch_records):
    monkeypatch.setattr(importer, "BATCH_RECORDS", batch_records)
    report = run_import(outsider, full_export)
    assert (report.added, report.skipped) == ({"sessions": 2, "messages": 4, "memories": 7, "plans": 2}, {})
    assert normalize_export(run_export(outsider)) == normalize_export(full_export)
    current_memory = search(reader_for(outsider, "assistant"), "work Alder")[0].memory
    assert [version.content for version in revising.history(current_memory)] == ["Works at Birch", "Works at Alder"]
    assert outsider.memories.get(kind="episode").corrected_by == current_memory
    assert run_import(outsider, full_export).added.total() == 0


def test_an_export_excludes_forgotten_content_and_other_principals(full_export, outsider, owner_elsewhere):
    assert b"A secret" not in full_export
    for other in (outsider, owner_elsewhere):
        assert [line["type"] for line in normalize_export(run_export(other))] == ["matrix", "end"]


def test_an_old_export_undoes_no_later_change(full_export, owner):
    revising.edit(owner.memories.get(content="Likes tea", state="current"), "Likes cocoa")
    revising.forget(owner.memories.get(content="Works at Birch"))
    export_before = run_export(owner)
    assert run_import(owner, full_export).added.total() == 0
    assert run_export(owner) == export_before


def test_an_old_export_does_not_restore_the_source_of_a_forgotten_fact(owner):
    location = build_location(owner, session=get_or_create_session(owner))
    episodes.save_episode(location, "I have asthma", "r1")
    episodes.save_episode(location, "I like tea", "r2")
    fact = store.save(location, "Has asthma", request_key="r1", sources=[compute_digest("I have asthma")])
    old_export = run_export(owner)
    get_or_create_session(owner).delete()
    revising.forget(fact)
    run_import(owner, old_export)
    assert load_current_memories(owner) == ["I like tea"]


def test_an_old_export_restores_no_forgotten_fact_when_its_session_gets_a_new_id(owner):
    fact = store.save(build_location(owner, session=get_or_create_session(owner)), "Has asthma")
    old_export = run_export(owner)
    revising.forget(fact)
    get_or_create_session(owner).delete()
    get_or_create_session(owner)
    assert run_import(owner, old_export).added["sessions"] == 1
    assert load_current_memories(owner) == []


@pytest.mark.parametrize("edited", [False, True])
def test_a_deleted_session_is_restored_without_its_forgotten_memories(owner, edited):
    location = build_location(owner, session=get_or_create_session(owner))
    episodes.save_episode(location, "I like tea", "r1")
    episodes.save_episode(location, "I hav asthma", "r2")
    secrets = [owner.memories.get(request_key="r2"), store.save(location, "The code is 7", level="session")]
    old_export = run_export(owner)
    for secret in secrets:
        revising.forget(revising.edit(secret, f"{secret.content} still") if edited else secret)
    get_or_create_session(owner).delete()
    run_import(owner, old_export)
    assert load_current_memories(owner) == ["I like tea"]


def test_text_stated_again_after_being_forgotten_is_restored(owner):
    location = build_location(owner, session=get_or_create_session(owner))
    episodes.save_episode(location, "I have asthma", "r1")
    revising.forget(store.save(location, "Has asthma", request_key="r1", sources=[compute_digest("I have asthma")]))
    episodes.save_episode(location, "I have asthma", "r2")
    old_export = run_export(owner)
    get_or_create_session(owner).delete()
    run_import(owner, old_export)
    assert list(owner.memories.filter(state="current").values_list("request_key", flat=True)) == ["r2"]


def test_a_different_session_with_the_same_id_is_not_merged(full_export, outsider):
    existing_session = Session.objects.create(principal=outsider, key="main", target_key="assistant")
    run_import(outsider, full_export)
    assert not existing_session.messages.exists()
    assert outsider.sessions.get(key="sub").parent.messages.count() == 4
    assert run_import(outsider, full_export).added.total() == 0


def test_a_running_turn_is_not_exported(full_export, owner):
    Request.objects.create(principal=owner, session=owner.sessions.get(key="main"), key="r1", status="running")
    assert b'"type":"message"' not in run_export(owner)


def test_an_edited_upload_cannot_escalate_privileges(full_export, outsider, vault):
    forged_export = full_export.replace(b'"gone"', b'"vault"').replace(b'"author":"user"', b'"author":"staff"')
    assert run_import(outsider, forged_export, by_operator=False).skipped.total() == 2
    assert not ActorState.objects.filter(principal=outsider).exists()
    assert not outsider.sessions.filter(target_key="vault").exists()
    assert not outsider.memories.filter(author="staff").exists()


@pytest.mark.parametrize(
    ("corrupt_lines", "message"),
    [
        (lambda lines: lines[:5], r"item 5 \(line 5\): the export was cut short"),
        (lambda lines: lines[:3] + lines[4:], "should have 18 lines"),
        (lambda lines: lines[1:], "first line is missing"),
        (lambda lines: [b'{"type":"matrix","version":9}'], "version 9"),
        (lambda lines: [line.replace(b'"tool"', b'"king"') for line in lines], r"line 5\).*role"),
    ],
)
def test_a_damaged_export_stores_nothing(full_export, outsider, corrupt_lines, message):
    with pytest.raises(Invalid, match=message):
        run_import(outsider, b"\n".join(corrupt_lines(full_export.splitlines())))
    assert not outsider.sessions.exists()


def test_the_export_and_import_commands_round_trip(full_export, owner, owner_elsewhere, tmp_path, capsys):
    path = tmp_path / "owner.jsonl"
    call_command("export", "--user", "owner", "--output", path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (full_export, 0o600)
    call_command("import", path, "--user", "owner", "--tenant", "elsewhere")
    assert capsys.readouterr().out == "Added: sessions 2, messages 4, memories 7, plans 2.\n"
    assert load_transcript(owner_elsewhere) == load_transcript(owner)
    assert sorted(load_current_memories(owner_elsewhere)) == sorted(load_current_memories(owner))
    with pytest.raises(CommandError, match="No such file"):
        call_command("import", tmp_path / "missing", "--user", "owner")
