"""Error reporting for management commands."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.management.base import CommandError

from conversation.errors import MatrixError


@contextmanager
def convert_to_command_error(*extra_error_types: type[Exception]) -> Iterator[None]:
    """Re-raise `MatrixError` and `extra_error_types` as `CommandError`, which prints no traceback."""
    error_types: tuple[type[Exception], ...] = (MatrixError, *extra_error_types)
    try:
        yield
    except error_types as error:
        raise CommandError(error) from error
