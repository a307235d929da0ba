"""Read a file or zip archive as a stream of items, each with its position for error messages."""

import io
import json
import re
import zlib
from collections.abc import Iterator
from lzma import LZMAError
from pathlib import PurePosixPath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from agents.services.transfer.files import csv_rows, json_items
from agents.services.transfer.files.lines import LineReader
from agents.services.transfer.records import Skip
from conversation.errors import Invalid, MatrixError, TooLarge

MAX_UNPACKED_BYTES = 8 * 2**30

_CONVERSATIONS_FILENAME = re.compile(r"conversations([-_]\d+)?\.json")
_SUPPORTED_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv"}
_PEEK_BYTES = 4096


def read_items(file: IO[bytes], filename: str) -> Iterator[tuple[str, Any]]:
    """Yield `(position, item)` for each item in a JSON, JSON Lines, CSV or zip file."""
    is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    file.seek(0)
    return _read_archive_items(file, filename) if is_zip else _read_text_items(file, filename)


def _read_text_items(file: IO[bytes], filename: str) -> Iterator[tuple[str, Any]]:
    """Detect the encoding and the format (JSON or CSV) of `file`, and yield its items."""
    head = file.read(_PEEK_BYTES)
    file.seek(0)
    encoding = json.detect_encoding(head)
    is_json = head.decode(encoding, "ignore").lstrip().startswith(("[", "{"))
    text_file = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
    try:
        for position, item in (json_items if is_json else csv_rows).read_items(LineReader(text_file)):
            yield f"{filename}, {position}", item
    except MatrixError as error:
        raise type(error)(f"{filename}, {error.message}") from None
    finally:
        if not text_file.closed:
            text_file.detach()  # otherwise the wrapper closes the caller's file


def _read_archive_items(file: IO[bytes], filename: str) -> Iterator[tuple[str, Any]]:
    """Yield the items of each selected archive member, and a `Skip` for every other member."""
    current_path = filename
    try:
        with ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            selected_members = _select_members(members, filename)
            for member in sorted(members, key=lambda member: member.filename):
                if member not in selected_members:
                    yield member.filename, Skip("other file in the archive")
                    continue
                current_path = f"{filename}, {member.filename}"
                if member.flag_bits & 1:
                    raise Invalid(f"{current_path}: it has a password. Unpack it first.")
                with archive.open(member) as member_file:
                    yield from _read_text_items(member_file, member.filename)
    except (BadZipFile, zlib.error, LZMAError, EOFError, NotImplementedError, OSError, ValueError) as error:
        raise Invalid(f"{current_path}: the archive is damaged or incomplete ({error}).") from None


def _select_members(members: list[ZipInfo], filename: str) -> set[ZipInfo]:
    """Return the conversation files among `members`, or all JSON and CSV files if there are none."""
    paths = {member: PurePosixPath(member.filename.lower()) for member in members}
    selected_members = {member for member, path in paths.items() if _CONVERSATIONS_FILENAME.fullmatch(path.name)} or {
        member for member, path in paths.items() if path.suffix in _SUPPORTED_SUFFIXES and not path.name.startswith(".")
    }
    if not selected_members:
        raise Invalid(f"{filename}: it holds no JSON or CSV file. If it holds another archive, import that one.")
    if sum(member.file_size for member in selected_members) > MAX_UNPACKED_BYTES:
        raise TooLarge(f"{filename}: it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB.")
    return selected_members
