"""Run an import: validate the whole file, then store its records in batches."""

import io
import pickle
import time
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO

from agents.services.transfer.destination import ImportDestination
from agents.services.transfer.memories import MemoryWriter
from agents.services.transfer.records import MessageLine, Record
from agents.services.transfer.report import Progress, Report
from agents.services.transfer.sessions import SessionWriter
from agents.services.transfer.validation import ItemValidator
from conversation.db.connections import short_transaction
from memory import revising
from memory.scopes import MemoryLocation

BATCH_RECORDS = 500
BATCH_BYTES = 2**20
MAX_BATCHES_PER_SESSION = 10  # a session is stored in one transaction unless it is longer than this many batches
PROGRESS_SECONDS = 0.2


class ImportJob:
    """One import of `file`. If `source_user` is set, memories with another `user_id` are skipped."""

    def __init__(self, file: IO[bytes], filename: str, destination: ImportDestination, source_user: str = "") -> None:
        self.file, self.filename, self.destination = file, filename, destination
        self.report = Report()
        self._validator = ItemValidator(destination, self.report, source_user)
        self._session_writer = SessionWriter(destination, self.report)
        self._memory_writer = MemoryWriter(destination, self.report)

    def run(self) -> Report:
        """Run the import to completion, and return its report."""
        for _ in self.run_steps():
            pass
        return self.report

    def run_steps(self) -> Iterator[Progress]:
        """Run the import incrementally, and yield its progress after each step.

        No transaction is open between steps, so the caller may pause, switch threads or stop at any yield.
        """
        with TemporaryFile() as spool:
            yield from self._validate_file(spool)
            total_bytes = spool.tell()
            spool.seek(0)
            for batch in _read_batches(spool, total_bytes):
                self._store_batch(batch)
                yield Progress("importing", spool.tell(), total_bytes)

    def _validate_file(self, spool: IO[bytes]) -> Iterator[Progress]:
        """Validate every item and pickle its records to `spool`, yielding progress every `PROGRESS_SECONDS`."""
        total_bytes, next_progress_time = self.file.seek(0, io.SEEK_END), 0.0
        self.file.seek(0)
        for records in self._validator.read_records(self.file, self.filename):
            for record in records:
                pickle.dump(record, spool)
            if time.monotonic() >= next_progress_time:
                yield Progress("checking", self.file.tell(), total_bytes)
                next_progress_time = time.monotonic() + PROGRESS_SECONDS
        yield Progress("checking", total_bytes, total_bytes)

    @short_transaction()
    def _store_batch(self, batch: list[Record]) -> None:
        # Serialize concurrent imports for one principal, so that each sees the rows that the other has added.
        revising.lock_owners([MemoryLocation.from_principal(self.destination.principal, "")])
        sessions, episodes = self._session_writer.write_batch(batch)
        self._memory_writer.write_batch(batch, sessions, episodes)


def _read_batches(spool: IO[bytes], total_bytes: int) -> Iterator[list[Record]]:
    """Unpickle the records in `spool`, and yield them in batches limited by record count and size."""
    batch: list[Record] = []
    batch_offset = 0
    while (offset := spool.tell()) < total_bytes:
        record = pickle.load(spool)  # trusted: this job wrote it to an anonymous temporary file
        fill_ratio = max(len(batch) / BATCH_RECORDS, (offset - batch_offset) / BATCH_BYTES)
        if fill_ratio >= (MAX_BATCHES_PER_SESSION if isinstance(record, MessageLine) else 1):
            yield batch
            batch, batch_offset = [], offset
        batch.append(record)
    if batch:
        yield batch
