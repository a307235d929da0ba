"""Separate reasoning from the reply when a server sends both as text, with `</think>` between them."""

from collections.abc import Callable, Iterator
from enum import Enum, auto

from agents.providers.base import Delta, Retraction

OPENING_TAG, CLOSING_TAG = "<think>", "</think>"


class _State(Enum):
    START = auto()  # before any text that could not be the opening tag
    REASONING = auto()
    UNTAGGED = auto()  # no opening tag, so the text is the reply unless a closing tag follows
    AFTER_TAG = auto()  # skipping whitespace
    TEXT = auto()


class InlineReasoningParser:
    """Some chat templates put the opening tag in the prompt, so that a reply has only the closing one."""

    def __init__(self, is_tag_quoted: Callable[[], bool], *, expects_untagged: bool = False) -> None:
        """`is_tag_quoted` tells whether the input mentions the tag, in which case a reply may do so too."""
        self.found_untagged = False
        self._is_tag_quoted = is_tag_quoted
        self._expects_untagged = expects_untagged
        self._state = _State.START
        self._pending = ""  # what may be the start of a tag
        self._untagged: list[str] = []

    def rule_out_untagged(self) -> None:
        """Treat a lone closing tag as text, since this server sends reasoning in a field of its own."""
        if not self._untagged:
            self._expects_untagged, self._is_tag_quoted = False, lambda: True

    def parse(self, text: str, *, is_last: bool, is_complete: bool) -> Iterator[Delta | Retraction]:
        """Yield the events that `text` completes. `is_complete` says that the model ended the reply itself."""
        text, self._pending = self._pending + text, ""
        if self._state is _State.START:
            text = self._read_start(text, is_last)
        if self._state is _State.REASONING:
            reasoning, tag, text = self._split_at_closing_tag(text, is_last)
            self._state = _State.AFTER_TAG if tag else self._state
            yield Delta(reasoning, thinking=True)
        elif self._state is _State.UNTAGGED:
            before, tag, text = self._split_at_closing_tag(text, is_last)
            is_cut_off = is_last and self._expects_untagged and not (tag or is_complete)
            yield from self._read_untagged(before, tag, is_last and not is_cut_off)  # what was cut off stays reasoning
            self.found_untagged |= is_cut_off
        if self._state is _State.AFTER_TAG and (text := text.lstrip()):
            self._state = _State.TEXT
        yield Delta(text)

    def _read_start(self, text: str, is_last: bool) -> str:
        if text.lstrip().startswith(OPENING_TAG):
            self._state = _State.REASONING
            return text.lstrip().removeprefix(OPENING_TAG)
        if OPENING_TAG.startswith(text.lstrip()) and not is_last:
            self._pending = text
            return ""
        self._state = _State.UNTAGGED
        return text

    def _split_at_closing_tag(self, text: str, is_last: bool) -> tuple[str, str, str]:
        before, tag, after = text.partition(CLOSING_TAG)
        if not (tag or is_last) and (index := before.rfind("<")) >= 0 and CLOSING_TAG.startswith(before[index:]):
            before, self._pending = before[:index], before[index:]
        return before, tag, after

    def _read_untagged(self, text: str, tag: str, is_last: bool) -> Iterator[Delta | Retraction]:
        if not (tag or is_last):
            self._untagged += filter(None, [text])
            yield Delta(text, thinking=self._expects_untagged)
            return
        earlier = "".join(self._untagged)
        combined_text = earlier + text
        self.found_untagged = bool(tag) and not (
            OPENING_TAG in combined_text or combined_text.endswith("`") or self._is_tag_quoted()
        )
        self._state = _State.AFTER_TAG if self.found_untagged else _State.TEXT
        if not self.found_untagged:
            yield Delta((combined_text if self._expects_untagged else text) + tag)
        elif self._expects_untagged:
            yield Delta(text, thinking=True)
        else:
            yield Retraction(earlier)
            yield Delta(combined_text, thinking=True)
