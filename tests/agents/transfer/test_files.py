"""Reading JSON, CSV and zip files as items, including corrupt and oversized files."""

import contextlib
import io
import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.services.transfer import files
from agents.services.transfer.files import json_items, lines, read_items
from conversation.errors import MatrixError, TooLarge
from conversation.text import clean_json
from tests.agents.transfer.helpers import build_gpt_chat, build_zip, load_current_memories, load_transcript, run_import

CHATS = json.dumps([build_gpt_chat("One", id="a"), build_gpt_chat("Two", id="b")])
ARCHIVE = build_zip({"conversations.json": CHATS})

texts = st.text(st.sampled_from('\\"u0d8\x00\n\ud83d\U0001f600é')) | st.just("\ude00") | st.text()
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts | st.just("results"), inner),
    max_leaves=10,
)


def read_all_items(content):
    return [item for _, item in read_items(io.BytesIO(content), "sample")]


@given(st.lists(documents), st.integers(1, 40), st.sampled_from([None, 1]))
def test_an_array_is_parsed_like_the_json_module_for_any_chunk_length(source_items, chunk_length, indent):
    with patch.object(json_items, "_CHUNK_LENGTH", chunk_length):
        assert read_all_items(json.dumps(source_items, indent=indent).encode()) == clean_json(source_items)


@given(st.sampled_from([CHATS.encode(), ARCHIVE, b'content,date\n"a",b\n']), st.integers(0, 999), st.binary(max_size=3))
def test_corrupted_input_is_parsed_or_raises_a_matrix_error(content, offset, noise):
    offset %= len(content)
    with contextlib.suppress(MatrixError):
        assert isinstance(read_all_items(content[:offset] + noise + content[offset + 2 :]), list)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CHATS[:-30], r"sample, line 1: .* item 2 \(line 1\): the file ends too early"),
        ('{"content": "a"}\n{"content": "b" oops}\n', r"line 2: .* item 2 \(line 2\).*oops"),
        ('{"content": "a"}\n{"content": "b"\n{"content": "c"}', r"item 2 \(line 2\)"),
        (f'["{"é" * 50}" x]', 'near `é+" x]`'),
        (f"[1{'0' * 5000}]", "line 1: a number is too large"),
        ("[" * 100_000, "nested more than 100 deep"),
        (ARCHIVE[:-40], "sample: the archive is damaged or incomplete"),
        (ARCHIVE[:80] + b"\x00\x00" + ARCHIVE[82:], "conversations.json"),
        (build_zip({"conversations.json": CHATS[:-30]}), r"conversations.json, line 1: .* item 2"),
        (build_zip({"inner.zip": ARCHIVE}), "holds no JSON or CSV"),
        ("content\ncafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ('content,date\nfine,\n"open,\nmore', "line 3: the CSV is damaged"),
        ("content,date\nfine,\ntea, not coffee,2026-03-01", "line 3: it has more cells"),
        ("content,date\nfine,\nlate,01/02/2026", "line 3: the date '01/02/2026' is unclear"),
        ("name,age\nAda,36", "not JSON, a zip, or CSV with a column named content"),
        ("", "not JSON"),
        ('{"users": []}', "holds nothing that can be imported"),
    ],
    ids=range(17),
)
def test_a_corrupt_file_raises_a_descriptive_error_and_stores_nothing(owner, content, message):
    with pytest.raises(MatrixError, match=message):
        run_import(owner, content)
    assert load_transcript(owner) == load_current_memories(owner) == []


def test_an_object_with_a_content_field_is_not_an_envelope():
    assert read_all_items(b'{"results": [], "content": "Kept"}\n{"results": []}') == [{"content": "Kept"}]


def test_oversized_items_and_archives_are_rejected(monkeypatch):
    monkeypatch.setattr(lines, "MAX_ITEM_LENGTH", 1000)
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 100)
    assert len(read_all_items(b'{"content": "short"}\n' * 1000)) == 1000
    for content in (json.dumps(["x" * 2000]).encode(), b"content\n" + b"x" * 2000, ARCHIVE):
        with pytest.raises(TooLarge):
            read_all_items(content)


def test_reading_takes_far_less_memory_than_the_file():
    file = io.BytesIO(json.dumps([build_gpt_chat("word " * 4000)] * 1000).encode())
    tracemalloc.start()
    item_count = sum(1 for _ in read_items(file, "sample"))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert item_count == 1000
    assert peak_bytes < file.tell() / 4
