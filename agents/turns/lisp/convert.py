"""Converts Lisp values to and from JSON, and formats them as text."""

import json
from typing import Any

from agents.turns.lisp.limits import MAX_INTEGER, check_nesting
from agents.turns.lisp.values import (
    Bool,
    Form,
    Keyword,
    Map,
    Set,
    Symbol,
    Vector,
    collect_vector,
    to_keyword,
    to_lisp_value,
)

_MAX_EXCERPT_LENGTH = 60

_quote_string = json.JSONEncoder(ensure_ascii=False).encode


def from_json(data: Any, depth: int = 0) -> Any:
    """Convert JSON `data` to a Lisp value. An integer above `MAX_INTEGER` in magnitude becomes a string."""
    check_nesting(depth)
    if isinstance(data, dict):
        return Map.of((to_keyword(str(key)), from_json(item, depth + 1)) for key, item in data.items())
    if isinstance(data, list | tuple):
        return collect_vector(from_json(item, depth + 1) for item in data)
    if data is None or type(data) in (bool, float) or (type(data) is int and abs(data) <= MAX_INTEGER):
        return to_lisp_value(data)
    return to_lisp_value(str(data))


def to_json(value: Any) -> Any:
    """Convert `value` to JSON data. Symbols, functions and non-string keys become their source text."""
    if isinstance(value, Map):
        return {str(key) if isinstance(key, str) else to_source(key): to_json(item) for key, item in value.items()}
    if isinstance(value, Vector | Set):
        return [to_json(item) for item in value]
    if isinstance(value, Bool):
        return value.value
    if value is None or isinstance(value, int | float):
        return value
    return str(value) if isinstance(value, str) else to_source(value)


def to_source(value: Any) -> str:
    """Return the source text of `value`."""
    if isinstance(value, Map):
        return "{" + ", ".join(f"{to_source(key)} {to_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Vector | Set):
        brackets = {Form: "({})", Vector: "[{}]", Set: "#{{{}}}"}[type(value)]
        return brackets.format(" ".join(map(to_source, value)))
    if isinstance(value, str):
        return f":{value}" if isinstance(value, Keyword) else _quote_string(value)
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, Bool):
        return value.name.lower()
    if isinstance(value, Symbol):
        return value.name
    return "nil" if value is None else "#<fn>"


def to_excerpt(value: Any) -> str:
    """Return the source text of `value`, truncated for use in an error message."""
    text = to_source(value)
    return text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[:_MAX_EXCERPT_LENGTH]}..."


def to_text(value: Any) -> str:
    """Return `value` as the Lisp function `str` formats it."""
    if value is None:
        return ""
    return value if type(value) is str else to_source(value)
