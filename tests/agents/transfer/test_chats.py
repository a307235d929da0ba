"""Importing conversations from ChatGPT and Claude exports."""

from datetime import UTC, datetime

import pytest

from agents.remembering.readers import reader_for
from agents.services.transfer import importer
from conversation.models import Request, Session
from memory import revising, store
from memory.scopes import MemoryLocation
from memory.search import search
from tests.agents.transfer.helpers import (
    NOON_TIMESTAMP,
    build_claude_chat,
    build_claude_message,
    build_gpt_chat,
    build_gpt_message,
    build_import_job,
    build_zip,
    load_current_memories,
    load_transcript,
    run_import,
)


def test_a_conversation_becomes_a_session_and_user_messages_become_memories(owner, outsider):
    report = run_import(owner, [build_gpt_chat("My kettle is copper.", "Lovely kettle.", "Thanks.")])
    assert report.added == {"sessions": 1, "messages": 3, "memories": 2, "plans": 0}
    session = Session.objects.get()
    assert (session.origin, session.target_key, session.title) == ("import", "assistant", "Kettles")
    assert session.last_active == datetime.fromtimestamp(NOON_TIMESTAMP + 3, UTC)
    first, reply, second = session.messages.order_by("position").values_list("request_key", flat=True)
    assert first == reply != second
    top_memory = search(reader_for(owner, "assistant"), "copper kettle")[0].memory
    assert (top_memory.content, top_memory.kind, top_memory.created_at.year) == (
        "My kettle is copper.",
        "episode",
        2026,
    )
    assert search(reader_for(outsider, "assistant"), "copper kettle") == []


def test_hidden_and_non_text_chatgpt_parts_are_counted_as_skipped(owner):
    chat = build_gpt_chat(
        build_gpt_message("system", "", metadata={"is_visually_hidden_from_conversation": True}),
        build_gpt_message("user", {"asset_pointer": "x"}, "What is this?", None, content_type="multimodal_text"),
        build_gpt_message("assistant", content_type="thoughts"),
        build_gpt_message("assistant", "search()", recipient="web"),
        build_gpt_message("tool", "results"),
        build_gpt_message("assistant", "A kettle.\ue200cite\ue202turn0search1\ue201", create_time=None, metadata=None),
        build_gpt_message(
            "user", {"content_type": "audio_transcription", "text": "Spoken."}, content_type="multimodal_text"
        ),
        build_gpt_message("assistant", ""),
        title=None,
        create_time=None,
    )
    report = run_import(owner, [chat, build_gpt_chat(id="empty"), {"mapping": None}, {"mapping": 7}])
    assert load_transcript(owner) == ["What is this?", "A kettle.", "Spoken."]
    assert Session.objects.get().title == "What is this?"
    assert report.skipped == {
        "hidden message": 1,
        "part that is not text": 2,
        "system or tool message": 2,
        "empty message": 1,
        "conversation with no text": 2,
        "malformed item": 1,
    }
    assert report.first_locations["malformed item"].startswith("sample, item 4 (line 1): Expected")


@pytest.mark.parametrize(
    ("current_node", "expected_reply"), [("n2", "First."), ("again", "Second."), (None, "Second.")]
)
def test_only_the_active_chatgpt_branch_is_imported(owner, current_node, expected_reply):
    chat = build_gpt_chat("Hi", "First.", current_node=current_node)
    later_node = {"parent": "n1", "message": build_gpt_message("assistant", "Second.", create_time=NOON_TIMESTAMP + 60)}
    chat["mapping"] = {"again": later_node, **chat["mapping"]}
    assert run_import(owner, [chat]).skipped == {"message on another branch": 1}
    assert load_transcript(owner) == ["Hi", expected_reply]


def test_a_cycle_in_parent_ids_terminates(owner):
    chat = build_gpt_chat("Hi", "Hello.")
    chat["mapping"]["n0"]["parent"] = "n2"
    run_import(owner, [chat])
    assert load_transcript(owner) == ["Hi", "Hello."]


def test_a_do_not_remember_chat_creates_no_memories(owner):
    run_import(owner, [build_gpt_chat("A secret.", is_do_not_remember=True)])
    assert (load_transcript(owner), load_current_memories(owner)) == (["A secret."], [])


def test_claude_import_keeps_the_latest_branch_text_blocks_and_attachments(owner):
    attachments = [{"file_name": "notes.txt", "extracted_content": "Descale monthly."}]
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Done."}]
    chat = build_claude_chat(
        build_claude_message("a", "human", "Typo", "00000000-0000-4000-8000-000000000000"),
        build_claude_message("b", "assistant", "Pardon?", "a"),
        build_claude_message("c", "human", "Read this.", attachments=attachments, files=[{"file_name": "a.png"}]),
        build_claude_message("d", "assistant", "Hm. Done.", "c", content=blocks),
    )
    assert run_import(owner, [chat]).skipped == {"message on another branch": 2, "part that is not text": 2}
    assert load_transcript(owner) == ["Read this.\n\n[Attachment: notes.txt]\nDescale monthly.", "Done."]
    assert load_current_memories(owner) == ["Read this."]


def test_older_claude_exports_are_read_in_order(owner):
    first = build_claude_message("a", "human", "Hi", content=None, attachments=None, created_at=None)
    run_import(owner, [build_claude_chat(first, build_claude_message("b", "assistant", "Hello.", content=[]))])
    assert load_transcript(owner) == ["Hi", "Hello."]


def test_numbered_conversation_files_in_an_archive_are_read_in_order(owner):
    files = {
        "export/conversations-001.json": [build_gpt_chat("Two", id="b"), build_gpt_chat("One", id="a")],
        "export/conversations-000.json": [build_gpt_chat("One", id="a")],
        "export/user.json": {"id": "someone"},
        "__MACOSX/export/._conversations-000.json": b"\x00\x05",
    }
    assert run_import(owner, build_zip(files)).skipped == {"other file in the archive": 2, "already imported": 2}
    assert load_transcript(owner) == ["One", "Two"]


def test_reimporting_adds_only_new_messages_and_no_forgotten_memories(owner):
    run_import(owner, [build_gpt_chat("One")])
    revising.forget(owner.memories.get())
    assert run_import(owner, [build_gpt_chat("One")]).added.total() == 0
    run_import(owner, [build_gpt_chat("One", "Yes.", "Two", "No.")])
    assert (load_transcript(owner), load_current_memories(owner)) == (["One", "Yes.", "Two", "No."], ["Two"])


def test_reimporting_a_deleted_chat_skips_the_source_of_a_forgotten_fact(owner):
    run_import(owner, [build_gpt_chat("I have asthma", "Noted.", "Two")])
    episode = owner.memories.get(content="I have asthma")
    fact = store.save(
        MemoryLocation.from_memory(episode), "Has asthma", request_key=episode.request_key, sources=[episode.digest]
    )
    revising.forget(fact)
    Session.objects.get().delete()
    assert run_import(owner, [build_gpt_chat("I have asthma", "Noted.", "Two")]).skipped == {"forgotten": 1}
    assert load_current_memories(owner) == ["Two"]


def test_a_session_with_an_open_request_is_skipped(owner):
    run_import(owner, [build_gpt_chat("One")])
    Request.objects.create(principal=owner, session=Session.objects.get(), key="live")
    assert "turn running" in " ".join(run_import(owner, [build_gpt_chat("One", "Yes.")]).skipped)
    assert load_transcript(owner) == ["One"]


def test_an_interrupted_import_is_finished_by_the_next(owner, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_RECORDS", 1)
    texts = [f"Line {number}" for number in range(25)]
    next(step for step in build_import_job(owner, [build_gpt_chat(*texts)]).run_steps() if step.phase == "importing")
    assert 0 < len(load_transcript(owner)) < len(texts)
    run_import(owner, [build_gpt_chat(*texts)])
    assert (load_transcript(owner), load_current_memories(owner)) == (texts, texts[::2])


def test_invalid_characters_are_replaced_and_long_episodes_are_truncated(owner):
    run_import(owner, [build_gpt_chat("a\x00b \ud83d c \U0001f600", "ok", "word " * 20_000, title="t\x00" * 300)])
    assert load_transcript(owner) == ["a\ufffdb \ufffd c \U0001f600", "ok", "word " * 20_000]
    assert len(load_current_memories(owner)[1]) == 50_000
