"""The resource limits of one evaluation. A value's size is approximately its printed length."""

MAX_SOURCE_LENGTH = 20_000
MAX_STEPS = 1_000_000
MAX_OP_CALLS = 50
MAX_CALL_DEPTH = 250  # each level uses up to 3 of Python's 1,000 stack frames
MAX_NESTING = 50
MAX_VALUE_SIZE = 500_000
MAX_STATE_SIZE = 200_000  # the whole state is read and written for each evaluation
MAX_INTEGER = 2**64 - 1

STEPS_PER_YIELD = 500  # about a millisecond
SIZE_PER_STEP = 8  # the size traversed for the cost of one step
COPIES_PER_STEP = 64  # the references copied for the cost of one step


class LispError(Exception):
    """Aborts an evaluation. The message is returned to the model."""


def check_size(size: int) -> None:
    """Raise `LispError` if `size` exceeds `MAX_VALUE_SIZE`."""
    if size > MAX_VALUE_SIZE:
        raise LispError(f"a value is too large (the limit is about {MAX_VALUE_SIZE:,} characters)")


def check_nesting(depth: int) -> None:
    """Raise `LispError` if `depth` exceeds `MAX_NESTING`."""
    if depth > MAX_NESTING:
        raise LispError(f"a value or form is nested more than {MAX_NESTING} deep")
