"""A log filter for client disconnects, after which asyncio logs any shielded future that fails as an error."""

import asyncio
import logging

from conversation.errors import MatrixError


def install_disconnect_filter() -> None:
    """Stop the asyncio logger from reporting the expected errors that follow a client's disconnect."""
    logging.getLogger("asyncio").addFilter(_should_log)


def _should_log(record: logging.LogRecord) -> bool:
    """Return False if `record` reports a shielded future that was cancelled or raised MatrixError.

    asgiref shields each sync view, which a disconnect cancels. Matrix shields an admission, which may be rejected.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, asyncio.CancelledError | MatrixError) and "in shielded future" in record.getMessage())
