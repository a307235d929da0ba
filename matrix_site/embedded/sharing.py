"""Commands share one embedded server: the first in starts it, and the last out stops it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from conversation.errors import MatrixError
from matrix_site.embedded.cluster import Cluster
from matrix_site.embedded.locks import hold_lock, is_locked
from matrix_site.home import create_data_directory

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 2


@contextmanager
def open_embedded_database(home: Path) -> Iterator[Cluster]:
    """Keep the server in `home` running for the block, and stop it if no other command uses it."""
    cluster = Cluster(create_data_directory(home))
    control_lock, usage_lock = home / "postgres.lock", home / "postgres-users.lock"
    stop_event = threading.Event()
    try:
        with hold_lock(usage_lock, shared=True):
            with hold_lock(control_lock):
                cluster.start()
            threading.Thread(target=_restart_on_exit, args=(cluster, control_lock, stop_event), daemon=True).start()
            yield cluster
    finally:
        stop_event.set()
        with hold_lock(control_lock):
            if not is_locked(usage_lock):
                cluster.stop()


def _restart_on_exit(cluster: Cluster, control_lock: Path, stop_event: threading.Event) -> None:
    while not stop_event.wait(POLL_INTERVAL_SECONDS):
        with hold_lock(control_lock):
            if stop_event.is_set() or cluster.is_running() or not cluster.data.exists():
                continue
            logger.warning("The embedded database has stopped. Starting it again.")
            try:
                cluster.start()
            except MatrixError as error:
                logger.error(error.message)
