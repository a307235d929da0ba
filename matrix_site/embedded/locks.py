"""Locks that the kernel releases when their last holder dies, so `kill -9` leaves none behind."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def open_descriptor(path: Path) -> Iterator[int]:
    """Open the directory or file at `path`, creating a missing file. Closing it releases its lock."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def hold_lock(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock on `path`, blocking until it is available."""
    with open_descriptor(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def try_lock(descriptor: int) -> bool:
    """Try to lock `descriptor` exclusively without blocking, and return whether that succeeded."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    """Return whether another descriptor holds a lock on `path`."""
    with open_descriptor(path) as descriptor:
        return not try_lock(descriptor)
