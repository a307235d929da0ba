"""Storage of frames and messages: idempotent writes, fencing, claims, tails and packing."""

from uuid import uuid4

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from conversation import admission, frames, log, mailbox, transcript
from conversation.entries import Entry
from conversation.models import DailyUsage, Message, Request
from conversation.tail import _tail_cache, read_tail
from conversation.text import clean_text, truncate_text
from conversation.transcript import NewMessage, build_message_rows

RUNNER = uuid4()


def admit_prompt(principal, key="r", runner=RUNNER):
    request = Request(principal=principal, key=key, trace_id="t", span_id="s", prompt="Hi", runner=runner)
    destination = admission.Destination("a", "default", session_key="s")
    return admission.admit_request(request, destination, admission.Quota())[0]


def build_token_frame(request, seq, text="x"):
    return replace(frames.build_accepted_frame(request), seq=seq, kind="llm", phase="token", data=text)


def build_write(request, frame, **fields):
    message_rows = build_message_rows([Entry("assistant", frame.data)])
    usage = {"input_tokens": 1, "output_tokens": 1, "cost": 0}
    return log.RequestWrite(request_id=request.pk, first_seq=frame.seq, messages=message_rows, **usage, **fields)


def test_a_batch_sent_twice_is_stored_once(owner):
    request = admit_prompt(owner)
    first, last = build_token_frame(request, 1), replace(build_token_frame(request, 2), phase="done")
    for batch in (
        [build_write(request, first, frames=[frames.encode_frame(first)])],
        [
            build_write(
                request,
                last,
                final_status="done",
                packed_frames=frames.pack_frames([frames.build_accepted_frame(request), first, last]),
            )
        ],
    ):
        assert log.commit_writes(RUNNER, batch) == log.commit_writes(RUNNER, batch) == {request.pk}
    assert frames.read_frames(request, after=0) == [first, last]
    assert Message.objects.count() == DailyUsage.objects.get().input_tokens == Request.objects.get().input_tokens == 2


def test_a_runner_cannot_write_to_a_request_that_was_taken_over(owner):
    request = admit_prompt(owner)
    [abandoned] = mailbox.find_actionable_requests(successor := uuid4(), [])
    assert abandoned.abandoned and mailbox.take_over_request(successor, abandoned) == request
    assert mailbox.take_over_request(uuid4(), abandoned) is None
    late_frame = build_token_frame(request, 1)
    assert (
        log.commit_writes(RUNNER, [build_write(request, late_frame, frames=[frames.encode_frame(late_frame)])]) == set()
    )
    assert (frames.read_frames(request, after=0), Message.objects.count()) == ([], 0)


def test_only_a_sessions_oldest_open_request_is_claimed(owner):
    ids = [admit_prompt(owner, key, runner=None).pk for key in "abc"]
    assert admit_prompt(owner, "d").status == "waiting"
    assert [request.pk for request in mailbox.claim_requests(RUNNER, ids, free_slots=10)] == ids[:1]
    assert mailbox.claim_requests(uuid4(), ids, free_slots=10) == []


@pytest.mark.parametrize("tokens", [0, 1, 50, 10_000])
def test_the_tail_is_the_shortest_suffix_with_enough_tokens(owner, tokens):
    session = admit_prompt(owner).session
    entries = [Entry("user", "x" * length) for length in range(0, 300, 30)]
    transcript.append_messages(session, [NewMessage(entry, "r") for entry in entries])
    tail = read_tail(session, tokens)
    assert tail.entries == entries[len(entries) - len(tail.entries) :]
    token_count = sum(entry.tokens for entry in tail.entries)
    assert token_count == tail.end - tail.start
    assert token_count >= tokens or tail.entries == entries
    assert not tail.entries or token_count - tail.entries[0].tokens < tokens


@pytest.mark.parametrize("tokens", [600, 10_000])
def test_a_cached_tail_equals_an_uncached_one(owner, tokens):
    session = admit_prompt(owner).session
    for message_count in (100, 0, 2, 30, 200):
        transcript.append_messages(
            session, [NewMessage(Entry("user", f"{n} of {message_count}"), f"r{n}") for n in range(message_count)]
        )
        transcript.set_session_state(session.pk, "summary", str(message_count))
        cached_tail = read_tail(session, tokens)
        assert (session.pk, session.created_at, tokens) in _tail_cache
        _tail_cache.clear()
        assert cached_tail == read_tail(session, tokens)


@given(
    st.lists(
        st.tuples(st.sampled_from(["token", "thinking", "output"]), st.text().map(clean_text), st.integers(0, 9**9))
    )
)
def test_packed_frames_round_trip(steps):
    accepted = frames.ActivityFrame(seq=0, ts=5, kind="prompt", phase="accepted", span_id="s")
    expected = [accepted]
    for seq, (phase, text, ts) in enumerate(steps, 1):
        expected.append(replace(accepted, seq=seq, ts=ts, kind="llm", phase=phase, data=text))
    assert frames._unpack_frames(accepted, frames.pack_frames(expected)) == expected


@given(st.text(st.characters()), st.integers(0, 40))
def test_cleaned_and_truncated_text_can_be_stored(text, limit):
    cleaned = clean_text(text)
    assert len(cleaned) == len(text) and b"\\u0000" not in msgspec.json.encode(cleaned.replace("\\", ""))
    prefix = truncate_text(cleaned, limit).partition("… [cut")[0]
    assert cleaned.startswith(prefix) and len(prefix.encode()) <= limit
