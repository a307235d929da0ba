"""Read a CSV table of memories, tolerating the variations that spreadsheets and manual editing produce."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from agents.services.transfer.files.lines import MAX_ITEM_LENGTH, LineReader
from agents.services.transfer.sources.facts import CONTENT_NAMES, normalize_field_name
from conversation.errors import Invalid

MAX_HEADER_LINE_NUMBER = 20

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_CLOSING_FENCE = ["```"]  # ends a table that was copied from a Markdown code block


def read_items(reader: LineReader) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield `(position, row)` for each non-empty row, as a dict keyed by column name."""
    lines = reader.read_chunks(MAX_ITEM_LENGTH + 1)
    first_lines = list(islice(lines, MAX_HEADER_LINE_NUMBER))
    header_line_number, delimiter, header = _find_header(first_lines)
    # The csv module's limit is process-wide, so never lower it.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ITEM_LENGTH))
    rows = csv.reader(
        chain(first_lines[header_line_number:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line_number = header_line_number + 1
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise Invalid(
                    f"line {line_number}: it has more cells than the header. Quote text that holds {delimiter!r}."
                )
            if any(cells) and cells not in (header, _CLOSING_FENCE):
                yield f"line {line_number}", dict(zip(header, cells, strict=False))
            line_number, reader.item_length = header_line_number + rows.line_num + 1, 0
    except csv.Error as error:
        raise Invalid(f"line {line_number}: the CSV is damaged: {error}. Check its quotes.") from None


def _find_header(first_lines: list[str]) -> tuple[int, str, list[str]]:
    """Find the first line that names a content column. Return its line number, delimiter and column names."""
    for line_number, line in enumerate(first_lines, 1):
        delimiter = max(_NO_DELIMITER + _DELIMITERS, key=line.count)
        column_names = [name.strip().strip('"') for name in line.split(delimiter)]
        if any(normalize_field_name(name) in CONTENT_NAMES for name in column_names):
            column_names = [
                name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            normalized_names = [normalize_field_name(name) for name in column_names if name]
            if len(set(normalized_names)) < len(normalized_names):
                raise Invalid(f"line {line_number}: two columns have the same name.")
            return line_number, delimiter, column_names
    raise Invalid(f"line 1: this is not JSON, a zip, or CSV with a column named {' or '.join(CONTENT_NAMES)}.")
