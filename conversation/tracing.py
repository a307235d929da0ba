"""Id generation, and the trace id of the current context."""

import secrets
from contextvars import ContextVar

# Added to every log record.
current_trace_id: ContextVar[str] = ContextVar("matrix_trace_id", default="")


def generate_id() -> str:
    """Return a random id for a request, a session or a trace, in the format of a W3C trace id."""
    return secrets.token_hex(16)


def generate_span_id() -> str:
    """Return a random id in the format of a W3C span id."""
    return secrets.token_hex(8)
