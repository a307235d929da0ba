"""Continue an interrupted reply on another model, without streaming any text twice."""

import re

from conversation.entries import Entry
from conversation.models import Role

ANCHOR_WORDS = 6
ANCHOR_CHARACTERS = 60
MIN_WORD_OVERLAP = 4  # characters, for an overlap that starts at a word
MIN_OVERLAP = 12  # characters, for any other; a shorter one may be a coincidence

_SENTENCE_END = re.compile(r"[.!?:]\s|[。！？\n]")


def build_continuation(streamed_text: str) -> list[Entry]:
    """Return the entries that ask a model to continue from `streamed_text`.

    It is asked to repeat the last words, since only that overlap shows whether it stopped inside a word.
    """
    tail = streamed_text[-ANCHOR_CHARACTERS:]
    anchor = " ".join(tail.split(" ")[-ANCHOR_WORDS:]).lstrip()
    note = (
        "Your reply above was cut off, and the user has read it. Write only the rest of it, with no preface."
        f" Begin by repeating its last words exactly:\n{anchor}"
    )
    return [Entry(Role.ASSISTANT.value, streamed_text), Entry(Role.SYSTEM.value, note)]


class OverlapFilter:
    """Removes, from the start of a continuation, what repeats the end of `streamed_text` or starts it again."""

    def __init__(self, streamed_text: str) -> None:
        self._streamed_text = streamed_text
        self._pending: str | None = "" if streamed_text else None  # None after the overlap has been removed

    def feed(self, text: str, *, is_last: bool = False) -> str:
        """Return the part of the continuation that can be streamed now."""
        if self._pending is None:
            return text
        pending = self._pending = self._pending + text
        if not is_last and pending.lstrip() in self._streamed_text:
            return ""
        self._pending = None
        stripped = pending.lstrip()
        overlap = max(self._measure_suffix_overlap(stripped), self._measure_restart(stripped))
        if not overlap:
            return stripped if self._streamed_text[-1:].isspace() else pending
        return stripped[overlap:]

    def _measure_suffix_overlap(self, text: str) -> int:
        stripped_text = self._streamed_text.rstrip()
        start = max(len(stripped_text) - len(text), 0)
        while text and (start := stripped_text.find(text[0], start)) >= 0:
            starts_word = not start or not stripped_text[start - 1].isalnum()
            minimum = 1 if not stripped_text[:start].strip() else MIN_WORD_OVERLAP if starts_word else MIN_OVERLAP
            if len(stripped_text) - start >= minimum and text.startswith(stripped_text[start:]):
                return _measure_common_prefix(self._streamed_text[start:], text)  # with its trailing whitespace
            start += 1
        return 0

    def _measure_restart(self, text: str) -> int:
        """Return the length of the whole words with which `text` starts the reply again before it diverges."""
        common = text[: _measure_common_prefix(self._streamed_text.lstrip(), text)]
        # After a whole sentence, a few equal words may as well begin the next item of a list.
        if len(common) < MIN_OVERLAP or (
            _SENTENCE_END.search(self._streamed_text) and not _SENTENCE_END.search(common)
        ):
            return 0
        return len(common) if common == text or " " not in common else common.rindex(" ")


def _measure_common_prefix(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(first), len(second)))
