"""The lifecycle of a server or worker process: prepare, run until a signal arrives, then drain."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import resource
import signal
from collections.abc import Callable
from contextlib import suppress

from django.db import connections

from agents import providers
from agents.runtime import lifecycle
from agents.web.serving.limits import MAX_OPEN_FILES
from memory import embedders

GC_THRESHOLD = 10_000  # At 700, a turn with a long history triggers several garbage collections.
M_ARENA_MAX = -8  # from glibc's malloc.h

logger = logging.getLogger(__name__)


def prepare_process() -> None:
    """Set the process's resource limits, and prepare the model provider and the embedder.

    Models are downloaded here, where the operator sees the progress, and not during the first turn.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports an infinite hard limit, but enforces a finite one.
        target_limit = MAX_OPEN_FILES if hard_limit == resource.RLIM_INFINITY else min(MAX_OPEN_FILES, hard_limit)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target_limit), hard_limit))
    _use_single_malloc_arena()
    providers.prepare_providers()
    embedders.prepare_embedder()
    connections.close_all()


def _use_single_malloc_arena() -> None:
    """Limit glibc to one malloc arena, unless MALLOC_ARENA_MAX is set.

    Each per-thread arena retains its peak size, and under the GIL more arenas are no faster.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


async def run_until_signalled(on_started: Callable[[], object], on_stopping: Callable[[], object]) -> None:
    """Start the runtime, and stop it on SIGINT, SIGTERM or SIGHUP.

    The first signal calls `on_stopping` and waits for running turns to finish. A second signal ends the wait.
    """
    signals: asyncio.Queue[None] = asyncio.Queue()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:  # Respect nohup.
            asyncio.get_running_loop().add_signal_handler(signal_number, signals.put_nowait, None)
    await lifecycle.start_runtime()
    gc.freeze()  # Objects created at startup are long-lived, so later collections can skip them.
    gc.set_threshold(GC_THRESHOLD)
    on_started()
    await signals.get()
    logger.info("Stopping once running turns have finished. Signal again to stop at once.")
    on_stopping()
    stop_task, second_signal_task = asyncio.create_task(lifecycle.stop_runtime()), asyncio.create_task(signals.get())
    await asyncio.wait([stop_task, second_signal_task], return_when=asyncio.FIRST_COMPLETED)
    second_signal_task.cancel()
    if not stop_task.cancel():
        stop_task.result()
