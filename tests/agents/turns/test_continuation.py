"""Continuing an interrupted reply without repeating the text that was already streamed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.turns.continuation import OverlapFilter, build_continuation


def join_continuation(streamed_text, chunks):
    overlap_filter = OverlapFilter(streamed_text)
    return streamed_text + "".join(map(overlap_filter.feed, chunks)) + overlap_filter.feed("", is_last=True)


@pytest.mark.parametrize(
    ("streamed_text", "continuation", "expected"),
    [
        ("The capital is Par", "is Paris.", "The capital is Paris."),
        ("The capital is ", "The capital is Paris.", "The capital is Paris."),
        ("The capital is ", " Paris.", "The capital is Paris."),
        (
            "Order number 1001 has shipped.\n",
            "Order number 1002 is late.",
            "Order number 1001 has shipped.\nOrder number 1002 is late.",
        ),
        ("It has shipped. It will", "It has shipped. Expect it soon.", "It has shipped. It will Expect it soon."),
        ("Hi", "Hi there.", "Hi there."),
        ("It costs 100", "0 euros.", "It costs 1000 euros."),
        ("One two three four", "One two three four", "One two three four"),
        ("The capital of France is", "The capital of France lies north.", "The capital of France is lies north."),
        ("巴黎是法国的首都，也是最大的城", "巴黎是法国的首都，也是最大的城市。", "巴黎是法国的首都，也是最大的城市。"),
    ],
)
def test_the_overlap_is_removed_for_any_chunking(streamed_text, continuation, expected):
    assert (
        join_continuation(streamed_text, [continuation]) == join_continuation(streamed_text, continuation) == expected
    )


@given(
    st.permutations([f"word{number}" for number in range(10, 40)]),
    st.integers(1, 200),
    st.integers(1, 30),
    st.booleans(),
)
def test_the_reply_is_complete_and_not_repeated_whether_the_model_continues_or_restarts(
    words, cut_index, chunk_size, restarts
):
    full_reply = " ".join(words)
    anchor = build_continuation(full_reply[:cut_index])[-1].content.partition("\n")[2]
    continuation = full_reply if restarts else anchor + full_reply[cut_index:]
    chunks = [continuation[start : start + chunk_size] for start in range(0, len(continuation), chunk_size)]
    assert join_continuation(full_reply[:cut_index], chunks) == full_reply
