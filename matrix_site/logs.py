"""Logs go to standard error: one JSON object a line, or plain text on a terminal."""

import logging
import sys
from typing import Any

from conversation.tracing import current_trace_id
from matrix_site.environment import Environment

FORMATTERS = {
    "text": {"()": "matrix_site.logs.TextFormatter", "fmt": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
    "json": {
        "()": "pythonjsonlogger.json.JsonFormatter",
        "fmt": "%(levelname)s %(name)s %(message)s %(trace_id)s",
        "rename_fields": {"levelname": "level", "name": "logger"},
        "timestamp": True,
    },
}
# Below WARNING these report every call, and the model SDKs quote whole prompts.
QUIET_LOGGERS = ("anthropic", "axes", "daphne", "httpcore2", "httpx2", "mcp", "openai", "procrastinate", "psycopg")


def add_trace_id(record: logging.LogRecord) -> bool:
    """Add the current trace id to `record`, and remove its request."""
    record.trace_id = current_trace_id.get(None) or None
    vars(record).pop("request", None)  # Django attaches it, and its text holds the query string.
    return True


class TextFormatter(logging.Formatter):
    """Appends the trace id to each line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        trace_id = getattr(record, "trace_id", None)
        return super().formatMessage(record) + (f" [trace {trace_id}]" if trace_id else "")


def build_logging_settings(environment: Environment) -> dict[str, Any]:
    """Build the `LOGGING` setting."""
    formatter = environment.log_format or ("text" if sys.stderr.isatty() else "json")
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": FORMATTERS,
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": formatter, "filters": [add_trace_id]}},
        "root": {"handlers": ["stderr"], "level": environment.log_level},
        "loggers": {
            "django": {"handlers": [], "level": "WARNING"},
            **{name: {"level": "WARNING"} for name in QUIET_LOGGERS},
        },
    }
