"""Parse and validate the lines of a Matrix export, which is untrusted because its owner may have edited it."""

from typing import Any

import msgspec

from agents.services.transfer.records import (
    VERSION,
    AnyLine,
    Footer,
    Header,
    Line,
    MemoryLine,
    PlanLine,
    StateLine,
    UnusableItem,
)
from agents.turns.summaries import Summary
from conversation.errors import Invalid
from memory import plans
from memory.indexing.words import compute_digest
from memory.models import State
from memory.store import VALID_YEARS

_STATE_TYPES: dict[str, Any] = {"summary": Summary, "snapshot": dict}  # state keys that every turn decodes


class MatrixExportParser:
    """Parses an export's lines in order, from its header to its footer."""

    def __init__(self) -> None:
        self.line_count: int | None = None  # None outside an export

    def is_export_line(self, item: Any) -> bool:
        """Return whether `item` starts an export, or lies between a header and its footer."""
        return self.line_count is not None or (isinstance(item, dict) and item.get("type") in ("matrix", "session"))

    def parse_line(self, item: Any) -> Line | None:
        """Return the validated line for `item`, or None for a header or footer.

        Lines depend on each other, so a malformed one raises `Invalid`, which rejects the whole file.
        """
        try:
            line: Line = msgspec.convert(item, AnyLine)
        except msgspec.ValidationError as error:
            raise Invalid(f"the export is damaged: {error}.") from None
        if isinstance(line, Header) != (self.line_count is None):
            raise Invalid("the export is damaged: its first line is missing or repeated.")
        if isinstance(line, Header):
            if not 1 <= line.version <= VERSION:
                raise Invalid(f"this export has version {line.version}; upgrade Matrix to read it.")
            self.line_count = 0
        elif isinstance(line, Footer):
            if line.line_count != self.line_count:
                raise Invalid(
                    f"the export should have {line.line_count} lines before its end, but has {self.line_count}."
                )
            self.line_count = None
        else:
            self.line_count = (self.line_count or 0) + 1
            return _validate_line(line)
        return None

    def check_complete(self, position: str) -> None:
        """Raise `Invalid` if the file ended at `position` without a footer."""
        if self.line_count is not None:
            raise Invalid(f"{position}: the export was cut short after this.")


def _validate_line(line: Line) -> Line:
    """Validate the dates and contents of `line`, and recompute the fields that derive from them."""
    times = (getattr(line, name, None) for name in ("created_at", "edited_at", "updated_at", "last_active"))
    if any(time and time.year not in VALID_YEARS for time in times):
        raise Invalid("the export is damaged: a date is out of range.")
    if isinstance(line, PlanLine):
        outline = plans.validate_outline(line.title, line.steps)
        line.title, line.steps = outline["title"], outline["steps"]
    elif isinstance(line, StateLine) and line.key in _STATE_TYPES:
        try:
            msgspec.json.decode(line.value, type=_STATE_TYPES[line.key])
        except (msgspec.DecodeError, RecursionError) as error:
            raise UnusableItem("malformed item", f"{line.key}: {error}") from None
    elif isinstance(line, MemoryLine):
        if line.state == State.FORGOTTEN:
            line.content = ""
        elif line.content.strip():
            line.digest = compute_digest(line.content)
        else:
            raise UnusableItem("empty memory")
    return line
