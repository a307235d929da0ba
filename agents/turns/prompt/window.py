"""Pure functions that select and order the messages for a model's context window."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from msgspec.structs import replace

from conversation.entries import Entry
from conversation.models import OPENING_ROLES
from conversation.tail import Tail

STEPS_PER_WINDOW = 8
ELIDED_RESULT_TEXT = "[This result was removed to save room. Call again if you need it.]"


def find_history_start(tail: Tail, available_tokens: int, window_tokens: int) -> int:
    """Return the index in `tail` at which the latest whole turns that fit `available_tokens` begin.

    The cut moves in steps, not with every turn, so that the provider's cached prefix usually stays valid.
    """
    step_tokens = max(window_tokens // STEPS_PER_WINDOW, 1)
    cut_position = max(-(-(tail.end - available_tokens) // step_tokens) * step_tokens, 0)
    index = 0 if cut_position <= tail.start else bisect_left(tail.positions, cut_position) + 1
    while index < len(tail.entries) and not _is_turn_start(tail, index):
        index += 1
    return min(index, len(tail.entries))


def _is_turn_start(tail: Tail, index: int) -> bool:
    return tail.entries[index].role in OPENING_ROLES or (index == 0 and tail.start == 0)


def elide_old_results(entries: Sequence[Entry], available_tokens: int) -> list[Entry]:
    """Replace the text of a turn's oldest results until it fits `available_tokens`. Each call keeps a result."""
    result_entries = list(entries)
    excess_tokens = sum(entry.tokens for entry in result_entries) - available_tokens
    for index, entry in enumerate(result_entries[:-1]):
        if excess_tokens > 0 and entry.result and len(entry.content) > len(ELIDED_RESULT_TEXT):
            result_entries[index] = Entry.from_parts(entry.role, [replace(entry.result, text=ELIDED_RESULT_TEXT)])
            excess_tokens -= entry.tokens - result_entries[index].tokens
    return result_entries


def drop_repeated_prompts(entries: Sequence[Entry]) -> list[Entry]:
    """Return `entries` without any prompt or note that got no reply and was sent again directly afterwards."""
    repeat_flags = (
        entry.content == next_entry.content and entry.role == next_entry.role in OPENING_ROLES
        for entry, next_entry in pairwise(entries)
    )
    return [entry for entry, is_repeat in zip_longest(entries, repeat_flags) if not is_repeat]


def sort_results_by_call(entries: list[Entry]) -> list[Entry]:
    """Sort each step's results into call order, in place, and return `entries`.

    Results are stored as they arrive, but some chat templates match them to calls by index alone.
    """
    for index, entry in enumerate(entries):
        if entry.structured_parts and len(calls := entry.calls) > 1:
            call_indexes = {call.id: call_index for call_index, call in enumerate(calls)}
            result_slice = slice(index + 1, index + 1 + len(calls))
            entries[result_slice] = sorted(
                entries[result_slice],
                key=lambda result_entry: call_indexes.get(
                    result_entry.result.call_id if result_entry.result else "", len(calls)
                ),
            )
    return entries
