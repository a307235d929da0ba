"""The progress and the result of an import."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict

ALREADY_IMPORTED = "already imported"

Phase = Literal["checking", "importing"]


class ImportProgress(TypedDict):
    """`done` and `total` are in bytes."""

    phase: Phase
    done: int
    total: int


class Progress(NamedTuple):
    """The progress of an import within its current phase."""

    phase: Phase
    done: int  # bytes
    total: int

    def to_dict(self) -> ImportProgress:
        """Return a progress line of an import's response."""
        return {"phase": self.phase, "done": self.done, "total": self.total}


class SkippedRecords(TypedDict):
    reason: str
    count: int
    first: str | None


class ImportReport(TypedDict):
    ok: Literal[True]
    added: dict[str, int]
    updated: int
    skipped: list[SkippedRecords]


@dataclass
class Report:
    """Counts of the records that an import added, updated and skipped."""

    added: Counter[str] = field(default_factory=lambda: Counter(sessions=0, messages=0, memories=0, plans=0))
    updated: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_locations: dict[str, str] = field(default_factory=dict)  # each reason's first position in the file, or ""

    def record_skip(self, reason: str, position: str = "", count: int = 1) -> None:
        """Count `count` records as skipped for `reason`, and keep `position` if it is the reason's first."""
        if count:
            self.skipped[reason] += count
            self.first_locations.setdefault(reason, position)

    def to_dict(self) -> ImportReport:
        """Return the last line of a successful import's response."""
        skipped: list[SkippedRecords] = [
            {"reason": reason, "count": count, "first": self.first_locations[reason] or None}
            for reason, count in self.skipped.most_common()
        ]
        return {"ok": True, "added": dict(self.added), "updated": self.updated, "skipped": skipped}
