import json
import random

import pytest

from agents.providers.sse import EventSplitter
from benchmarks.streams import main, split_body

TEXT = "Grüße 👋"
EVENTS = {
    "completions": [
        {"choices": [{"delta": {"content": TEXT, "tool_calls": [{"id": "c", "function": {"name": "find"}}]}}]},
        {"choices": [{"finish_reason": "tool_calls"}]},
    ],
    "messages": [
        {"index": 0, "content_block": {"type": "text", "text": TEXT}},
        {"index": 1, "content_block": {"type": "tool_use", "id": "c", "name": "find"}},
        {"delta": {"stop_reason": "tool_use"}},
    ],
    "responses": [
        {"type": "response.output_text.delta", "output_index": 0, "delta": TEXT},
        {"type": "response.output_item.done", "output_index": 1, "item": {"type": "function_call", "name": "find"}},
        {"type": "response.completed", "response": {}},
    ],
}


def build_recording(protocol, **overrides):
    body = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in EVENTS[protocol])
    return {"protocol": protocol, "model": "test", "body": body, "text": TEXT, "toolNames": ["find"]} | overrides


def run_command(tmp_path, *recordings):
    path = tmp_path / "streams.json"
    path.write_text(json.dumps(recordings))
    return main([str(path), "--splits", "1"])


def test_matching_recordings_exit_with_0(tmp_path, capsys):
    assert run_command(tmp_path, *map(build_recording, EVENTS)) == 0
    expected = [*(f"{protocol}: 1 of 1 match" for protocol in EVENTS), "total: 3 of 3 match"]
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"text": "Other"}, "text: expected 'Other'"),
        ({"toolNames": []}, "tool names: expected [], got ['find']"),
        ({"body": ""}, "model_interrupted"),
    ],
)
def test_mismatch_is_printed_and_exits_with_1(tmp_path, capsys, overrides, expected):
    assert run_command(tmp_path, build_recording("messages", **overrides), build_recording("messages")) == 1
    output = capsys.readouterr().out
    assert expected in output
    assert "messages: 1 of 2 match" in output


def test_split_replay_detects_a_reader_that_does_not_buffer(tmp_path, capsys, monkeypatch):
    feed = EventSplitter.feed
    monkeypatch.setattr(EventSplitter, "feed", lambda self, data: feed(EventSplitter(), data))
    assert run_command(tmp_path, build_recording("completions")) == 1
    assert "split with seed 0.0.0" in capsys.readouterr().out


def test_split_is_seeded_and_lossless():
    body = bytes(range(200))
    first, repeated, other = (split_body(body, random.Random(seed)) for seed in (1, 1, 2))
    assert first == repeated != other
    assert b"".join(first) == body


def test_empty_file_is_a_usage_error(tmp_path):
    with pytest.raises(SystemExit, match="2"):
        run_command(tmp_path)
