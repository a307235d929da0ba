"""Measures and limits the response data that is buffered because clients have not read it."""

from typing import Any
from weakref import WeakKeyDictionary

from agents.web.serving import limits

MIN_TRACKED_BYTES = 2**18

# Twisted transports with a finished but unsent response, oldest first.
_tracked_transports: WeakKeyDictionary[Any, None] = WeakKeyDictionary()


def count_unsent_bytes(transport: Any) -> int:
    """Return the size of the write buffer of the Twisted `transport`."""
    return int(len(transport.dataBuffer) - transport.offset + transport._tempDataLen)


def enforce_unsent_limit(transport: Any) -> None:
    """Track the finished response on `transport`, and abort the oldest connections beyond the total limit.

    A finished response stays in memory until its client reads it. The limit is MAX_UNSENT_RESPONSE_BYTES.
    """
    if count_unsent_bytes(transport) < MIN_TRACKED_BYTES:
        return
    _tracked_transports.pop(transport, None)
    total_bytes = count_unsent_bytes(transport)
    for older_transport in reversed(list(_tracked_transports)):
        unsent_bytes = count_unsent_bytes(older_transport)
        total_bytes += unsent_bytes
        if not unsent_bytes:
            del _tracked_transports[older_transport]
        elif total_bytes > limits.MAX_UNSENT_RESPONSE_BYTES:
            del _tracked_transports[older_transport]
            older_transport.abortConnection()
    _tracked_transports[transport] = None
