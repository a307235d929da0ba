"""Errors that every interface reports in the same form: a code, a message and an HTTP status."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, Literal, TypedDict

from pydantic import ValidationError

from conversation.text import KEY_LENGTH, clean_text


def describe_unknown_field(name: str, known_names: Iterable[str]) -> str:
    """Return the message for the unknown field `name`, with the nearest of `known_names`, or else all of them."""
    name, field_names = name[:KEY_LENGTH], list(known_names)
    prefix_matches = [field for field in field_names if len(name) > 2 and field.lower().startswith(name.lower())]
    if nearest := prefix_matches or get_close_matches(name, field_names, n=1):
        return f"Unknown field {name!r}. Did you mean {nearest[0]!r}?"
    return f"Unknown field {name!r}. " + (
        f"The fields are: {', '.join(field_names)}." if field_names else "There are no fields."
    )


class ErrorSchema(TypedDict):
    code: str
    message: str


class ErrorResponse(TypedDict):
    ok: Literal[False]
    error: ErrorSchema


class MatrixError(Exception):
    """Base class of the errors whose message is safe to show to the caller and to the model."""

    code = "error"
    status = 400

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = clean_text(str(message))  # `message` may be a lazy translation
        self.code = code or self.code

    def data(self) -> ErrorSchema:
        """Return the code and the message."""
        return {"code": self.code, "message": self.message}

    def to_dict(self) -> ErrorResponse:
        """Return the body of the error response."""
        return {"ok": False, "error": self.data()}


class Invalid(MatrixError):
    """The input failed validation."""

    code = "invalid"

    @classmethod
    def from_validation_error(cls, error: ValidationError) -> Invalid:
        """Build the error from pydantic's `error`."""
        return cls.from_problems(error.errors())

    @classmethod
    def from_problems(cls, problems: Iterable[Mapping[str, Any]]) -> Invalid:
        """Build the error from the first five of pydantic's `problems`, each with its field path."""
        field_errors = (
            (".".join(map(str, problem["loc"]))[:200] or "payload", problem["msg"]) for problem in islice(problems, 5)
        )
        return cls("; ".join(f"{path}: {message}" for path, message in field_errors))


class Unauthenticated(MatrixError):
    """The credentials are missing or invalid."""

    code = "unauthenticated"
    status = 401


class Forbidden(MatrixError):
    """The caller lacks permission."""

    code = "forbidden"
    status = 403


class NotFound(MatrixError):
    """The object does not exist, or is not visible to the caller."""

    code = "not_found"
    status = 404


class Conflict(MatrixError):
    """The call conflicts with the current state."""

    code = "conflict"
    status = 409


class TooLarge(MatrixError):
    """The input exceeds a size limit."""

    code = "too_large"
    status = 413


class TooMany(MatrixError):
    """A rate or concurrency limit was exceeded."""

    code = "rate_limited"
    status = 429


class Internal(MatrixError):
    """An unexpected error occurred."""

    code = "internal"
    status = 500


class Unavailable(MatrixError):
    """A required service is temporarily unavailable."""

    code = "unavailable"
    status = 503


class OutcomeUnknown(MatrixError):
    """The call was interrupted. It may have taken effect, so it is never retried."""

    code = "outcome_unknown"
    status = 504
