"""Properties that hold for any split of a stream and any transcript."""

import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from agents.providers.accumulator import StreamAccumulator
from agents.providers.base import ModelInput, Retraction
from agents.providers.history import LEGAL_ID, normalize_history
from agents.providers.sse import EventSplitter
from agents.testing.model import find_input_error
from conversation.entries import Entry
from tests.agents.providers.wire import FIND, HELLO, build_call_entry, build_result_entry

split_indexes = st.lists(st.integers(0, 120))


def split_at(sequence, indexes):
    return [sequence[start:end] for start, end in pairwise([0, *sorted(indexes), None])]


def accumulate_chunks(chunks, expects_untagged=False):
    """Return the reasoning and the text that remain after any retraction."""
    accumulator, deltas = StreamAccumulator("test", HELLO), []
    accumulator.enable_inline_reasoning(expects_untagged=expects_untagged)
    accumulator.finished = True
    for index, chunk in enumerate([*chunks, ""]):
        accumulator.text_buffer.chunks.append(chunk)
        for event in accumulator.drain_deltas(is_last=index == len(chunks)):
            deltas = [d for d in deltas if d.thinking] if isinstance(event, Retraction) else [*deltas, event]
    return tuple("".join(d.text for d in deltas if d.thinking == thinking) for thinking in (True, False))


@given(
    st.lists(st.lists(st.sampled_from(["a", "data: b", ":", "é"]), min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n"]),
    split_indexes,
)
def test_events_survive_any_split(events, newline, indexes):
    stream = "".join(": ping\n" + "".join(f"data: {line}\n" for line in lines) + "\n" for lines in events)
    splitter = EventSplitter()
    reads = split_at(stream.replace("\n", newline).encode(), indexes)
    payloads = [payload for read in reads for payload in splitter.feed(read)] + splitter.end()
    assert payloads == ["\n".join(lines).encode() for lines in events]


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "`", " ", "a", "\ud83d", "\ude00", "\x00"])), split_indexes
)
def test_text_does_not_depend_on_where_it_is_split(parts, indexes):
    sequence = "".join(parts)
    assert accumulate_chunks(split_at(sequence, indexes)) == accumulate_chunks([sequence])
    assert accumulate_chunks(split_at(sequence, indexes), expects_untagged=True)[1] == accumulate_chunks([sequence])[1]
    assert b"\x00" not in "".join(accumulate_chunks([sequence])).encode()


def test_a_think_tag_later_in_a_reply_is_text():
    assert accumulate_chunks(["Write ", "<think>x</think>"]) == ("", "Write <think>x</think>")


contents = st.sampled_from(["", " \n", "words"])
calls = st.tuples(
    st.sampled_from(["a", "call_1", "", "find:0", "x" * 50]),
    st.sampled_from(["find", "memory.search", ""]),
    st.sampled_from(["{}", "", "[1]", "{oops", '{"a": "\\ud800"}']),
)
messages = st.builds(lambda role, text: [Entry(role, text)], st.sampled_from(["user", "assistant", "system"]), contents)
rounds = st.builds(
    lambda tool_calls, text: [
        build_call_entry(*tool_calls, content=text),
        *(build_result_entry(call[0], "found") for call in tool_calls),
    ],
    st.lists(calls, min_size=1, max_size=3),
    contents,
)
transcripts = st.lists(messages | rounds, max_size=8).map(lambda groups: [e for group in groups for e in group])


@given(transcripts, st.sampled_from([[], [FIND]]))
def test_any_transcript_is_normalized_without_losing_text(entries, tools):
    normalized = normalize_history(ModelInput("", entries, tools))

    assert find_input_error(ModelInput("", normalized, tools)) == ""
    roles = [entry.role for entry in normalized]
    assert roles[0] == "user" and roles[-1] != "assistant" and "system" not in roles
    assert all(first != second or first == "tool" for first, second in pairwise(roles))
    assert all(entry.content.strip() or entry.calls for entry in normalized)
    tool_calls = [call for entry in normalized for call in entry.calls]
    assert tools or not tool_calls
    assert len({call.id for call in tool_calls if LEGAL_ID.fullmatch(call.id)}) == len(tool_calls)
    assert all(isinstance(json.loads(call.arguments), dict) for call in tool_calls)
    for word in ("words", "found"):
        assert sum(e.content.count(word) for e in normalized) == sum(e.content.count(word) for e in entries)


@given(transcripts, transcripts)
def test_a_longer_transcript_keeps_the_cached_prefix(earlier, later):
    before = normalize_history(ModelInput("", earlier, [FIND]))[:-2]
    assert normalize_history(ModelInput("", earlier + later, [FIND]))[: len(before)] == before
