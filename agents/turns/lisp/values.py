"""Lisp values: immutable trees that record their size. Construction enforces the size and nesting limits.

A shared subtree counts once per occurrence, so printing, comparing or saving a value is bounded too.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import chain
from typing import Any, Self

from agents.turns.lisp.limits import MAX_INTEGER, LispError, check_nesting, check_size

ATOM_SIZE = 4

Env = dict[str, Any]


class Bool(Enum):
    """A Lisp boolean. Python's `bool` is not used, because it equals 0 or 1."""

    FALSE = False
    TRUE = True


def is_truthy(value: Any) -> bool:
    """Return whether `value` is neither nil nor false."""
    return value is not None and value is not Bool.FALSE


class Keyword(str):
    """A keyword. It equals the string of its name, so that `:total` and "total" find the same entry."""


_is_keyword = re.compile(r"[\w*+!?<>=./-]+").fullmatch


def to_keyword(name: str) -> str:
    """Return `name` as a `Keyword` if it is a valid keyword name, and otherwise unchanged."""
    return Keyword(name) if _is_keyword(name) else name


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str


class Compound:
    """A value that contains other values."""

    size: int
    depth: int

    def record_size(self, parts: Iterable[Any], base: Compound | None = None, freed_size: int = 0) -> Self:
        """Set `size` and `depth` from `parts`, enforce their limits, and return self.

        With `base`, start from its size less `freed_size`, so that adding an item does not recount the others.
        """
        size, depth = (base.size - freed_size, base.depth) if base is not None else (ATOM_SIZE, 1)
        for part in parts:
            size += get_size(part)
            if isinstance(part, Compound) and part.depth >= depth:
                depth = part.depth + 1
        check_size(size)
        check_nesting(depth)
        self.size, self.depth = size, depth
        return self


def get_size(value: Any) -> int:
    """Return the approximate printed length of `value`."""
    if isinstance(value, Compound):
        return value.size
    if isinstance(value, str):
        return ATOM_SIZE + len(value)
    return ATOM_SIZE + len(value.name) if isinstance(value, Symbol) else ATOM_SIZE


def _to_hash_key(value: Any) -> Any:
    # Hash numbers as strings: numeric hashes are predictable, so a program could force thousands of collisions.
    if isinstance(value, int | float):
        return str(int(value) if value == int(value) else value)
    return value


class Vector(Compound, tuple[Any, ...]):
    @classmethod
    def of(cls, *items: Any) -> Self:
        """Create a vector of `items`, and enforce the limits."""
        return cls(items).record_size(items)

    def __hash__(self) -> int:
        return hash(tuple(map(_to_hash_key, self)))


class Form(Vector):
    """A parenthesized list."""

    expansion: Any = None  # the cached macro expansion

    @cached_property
    def symbol_names(self) -> list[str]:
        """The distinct names of all symbols in this form, at any depth."""
        return list(dict.fromkeys(symbol.name for symbol in _iter_symbols(self)))


def _iter_symbols(form: Any) -> Iterator[Symbol]:
    if isinstance(form, Symbol):
        yield form
    elif isinstance(form, Vector | HashTable):
        for part in chain(form, form.values()) if isinstance(form, Map) else form:
            yield from _iter_symbols(part)


class HashTable(Compound, dict[Any, Any]):
    """The base class of maps and sets."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset((_to_hash_key(key), _to_hash_key(value)) for key, value in self.items()))


class Map(HashTable):
    @classmethod
    def of(cls, entries: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = ()) -> Self:
        """Create a map of `entries`, and enforce the limits."""
        result = cls(entries)
        return result.record_size(chain(result, result.values()))


class Set(HashTable):
    """A set that keeps insertion order, so that a program gives the same result in every process."""

    @classmethod
    def of(cls, members: Iterable[Any] = ()) -> Self:
        """Create a set of `members`, and enforce the limits."""
        result = cls.fromkeys(members, ...)
        return cls(result).record_size(result)


class Closure(Compound):
    """A `fn` form and the locals that it references. Global definitions are resolved at call time."""

    def __init__(self, form: Form, env: Env) -> None:
        self.form = form
        self.captured = {name: env[name] for name in form.symbol_names if name in env}
        self.record_size([form, *self.captured.values()])


class CostModel(Enum):
    """How a built-in is charged for its first argument. All other arguments are charged as traversed."""

    CONSTANT = 0
    COPY = 1
    TRAVERSAL = 2


@dataclass(frozen=True, eq=False)
class Builtin:
    name: str
    parameter_types: tuple[str, ...]  # see library.registry
    arity: range
    implementation: Callable[..., Any]
    cost_model: CostModel
    uses_machine: bool  # if true, `implementation` is async and takes the machine as its first argument


def collect_vector(items: Iterable[Any]) -> Vector:
    """Convert Python `items` to a vector. Raise `LispError` as soon as the size limit is exceeded."""
    values, size = [], 0
    for item in items:
        values.append(value := to_lisp_value(item))
        check_size(size := size + get_size(value))
    return Vector.of(*values)


def to_lisp_value(result: Any) -> Any:
    """Convert the Python `result` of a built-in to a Lisp value, and enforce the limits."""
    result_type = type(result)
    if result_type is int:
        if abs(result) > MAX_INTEGER:
            raise LispError("integer overflow; use floats for numbers this large")
    elif result_type is bool:
        return Bool.TRUE if result else Bool.FALSE
    elif result_type is str:
        check_size(len(result))
    elif result_type is float:
        if not math.isfinite(result):
            raise LispError("a number is out of range")
    elif result_type is dict:
        return Map.of((key, to_lisp_value(value)) for key, value in result.items())
    elif not isinstance(result, Compound | str) and isinstance(result, Iterable):
        return collect_vector(result)
    return result
