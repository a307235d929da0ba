"""The first pass of an import: convert each item to records or skip it, without storing anything."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from agents.services.transfer.destination import ImportDestination
from agents.services.transfer.files import read_items
from agents.services.transfer.records import ActorStateLine, Fact, Line, MemoryLine, Record, Skip, UnusableItem
from agents.services.transfer.report import Report
from agents.services.transfer.sources import chatgpt, chats, claude, facts
from agents.services.transfer.sources.matrix_export import MatrixExportParser
from conversation.errors import Invalid, MatrixError
from memory.models import Author

_CHAT_PARSERS = {"mapping": chatgpt.parse_chat, "chat_messages": claude.parse_chat}


class ItemValidator:
    """Converts the items of one file to validated records, and counts skipped items in `report`."""

    def __init__(self, destination: ImportDestination, report: Report, source_user: str = "") -> None:
        self.destination = destination
        self.report = report
        self.source_user = source_user
        self.first_source_user = ""
        self.export_parser = MatrixExportParser()
        self.has_recognized_item = False

    def read_records(self, file: IO[bytes], filename: str) -> Iterator[list[Record]]:
        """Yield the records of each item in `file`. Raise a `MatrixError` if the whole file must be rejected."""
        position = filename
        for position, item in read_items(file, filename):
            results = self._parse_or_skip(item, position)
            for skip in results:
                if isinstance(skip, Skip):
                    self.report.record_skip(skip.reason, f"{position}: {skip.detail}" if skip.detail else position)
            yield [record for record in results if not isinstance(record, Skip)]
        self.export_parser.check_complete(position)
        if self.report.skipped and not self.has_recognized_item:
            reason = next(reversed(self.report.first_locations))
            raise Invalid(
                f"{filename} holds nothing that can be imported. {self.report.first_locations[reason]}: {reason}."
            )

    def _parse_or_skip(self, item: Any, position: str) -> list[Record | Skip]:
        """Return the records of `item`, or a `Skip` if it is unusable. Prefix fatal errors with `position`."""
        try:
            return [item] if isinstance(item, Skip) else list(self._parse_item(item))
        except UnusableItem as error:
            return [Skip(*error.args)]
        except msgspec.ValidationError as error:
            return [Skip("malformed item", str(error))]
        except MatrixError as error:
            raise type(error)(f"{position}: {error.message}", code=error.code) from None

    def _parse_item(self, item: Any) -> Iterator[Record | Skip]:
        """Detect the source format of `item`, and yield its records."""
        if self.export_parser.is_export_line(item):
            self.has_recognized_item = True
            if line := self.export_parser.parse_line(item):
                yield self._restrict_line(line)
        elif isinstance(item, dict) and (format_keys := _CHAT_PARSERS.keys() & item.keys()):
            yield from chats.build_records(_CHAT_PARSERS[format_keys.pop()](item), self.destination.get_location())
            self.has_recognized_item = True
        else:
            yield self._parse_fact(facts.extract_fields(item))

    def _restrict_line(self, line: Line) -> Line:
        """Restrict an export line to what the importing user may write. An operator's import is unrestricted."""
        if self.destination.by_operator:
            return line
        if isinstance(line, ActorStateLine):
            raise UnusableItem("actor state, which only the command restores")
        if not self.destination.is_permitted(mount := getattr(line, "mount", "") or getattr(line, "target_key", "")):
            raise UnusableItem("for an actor that is unknown or not permitted", mount)
        if isinstance(line, MemoryLine) and line.author == Author.STAFF:
            line.author = Author.USER
        return line

    def _parse_fact(self, fields: dict[str, Any]) -> Fact:
        self.has_recognized_item = True
        self._check_source_user(facts.get_text(fields, "userid"))
        fact = facts.parse_fact(fields)
        draft = self.destination.build_draft(fact)
        try:
            draft.to_memory()
        except MatrixError as error:
            raise UnusableItem("invalid memory", error.message) from None
        return fact

    def _check_source_user(self, user_id: str) -> None:
        """Skip or reject other users' memories, so that a whole Mem0 project is never imported into one account."""
        if self.source_user and user_id != self.source_user:
            raise UnusableItem("memory of another user")
        self.first_source_user = self.first_source_user or user_id
        if user_id and user_id != self.first_source_user:
            raise Invalid(
                f"the file holds memories of several users, "
                f"such as {self.first_source_user[:60]!r} and {user_id[:60]!r}. "
                "Choose one with --source-user, or sourceUser in an upload."
            )
