"""The outcome of one check."""

from dataclasses import dataclass
from enum import StrEnum

from conversation.text import truncate_text

QUOTED_BYTES = 80


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    SKIP = "skip"


@dataclass(frozen=True)
class Result:
    status: Status
    observation: str
    fix: str = ""  # of a failure


def quote_text(text: str) -> str:
    """Return the start of a model's `text`, quoted and on one line."""
    return f'"{truncate_text(" ".join(text.split()), QUOTED_BYTES)}"'
