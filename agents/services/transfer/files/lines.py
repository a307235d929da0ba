"""Read text line by line, with a limit on the length of one item."""

from collections.abc import Iterator
from typing import IO

from conversation.errors import Invalid, TooLarge

MAX_ITEM_LENGTH = 32_000_000


class LineReader:
    """Reads `text_file`, tracking the line number and enforcing `MAX_ITEM_LENGTH`."""

    def __init__(self, text_file: IO[str]) -> None:
        self.text_file = text_file
        self.line_number = 0
        self.item_length = 0  # characters read for the current item; the caller resets it after each item

    def read_chunks(self, max_length: int) -> Iterator[str]:
        """Yield each line, splitting lines longer than `max_length` into several chunks."""
        is_line_start = True
        try:
            while chunk := self.text_file.readline(max_length):
                self.line_number += is_line_start
                is_line_start = chunk[-1] in "\r\n"
                self.item_length += len(chunk)
                if self.item_length > MAX_ITEM_LENGTH:
                    raise TooLarge(f"line {self.line_number}: an item is longer than {MAX_ITEM_LENGTH:,} characters.")
                if not chunk.isascii():
                    chunk.encode()  # raises on undecodable bytes, which were kept as surrogates to locate their line
                yield chunk
        except UnicodeError:
            raise Invalid(f"line {self.line_number}: this is not UTF-8 text. Save the file as UTF-8.") from None
