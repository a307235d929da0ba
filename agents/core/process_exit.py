"""Ending the process without joining its threads, and the cleanup that must run even then."""

import atexit
import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn

logger = logging.getLogger(__name__)
_exit_callbacks = ExitStack()


def register_exit_callback(callback: Callable[[], object]) -> None:
    """Run `callback` at a normal exit, as `atexit.register` does, and also in `exit_immediately`."""
    atexit.register(callback)
    _exit_callbacks.callback(callback)


def exit_immediately() -> NoReturn:
    """Run the exit callbacks, newest first, and exit with status 0. Other `atexit` handlers do not run."""
    try:
        _exit_callbacks.close()
    except Exception:
        logger.exception("An exit callback failed.")
    try:
        logging.shutdown()
        sys.stdout.flush()
    finally:
        os._exit(0)
