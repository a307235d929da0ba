"""Serializes definitions for `repl_state`. It stores values, so loading it evaluates nothing."""

import json
from collections.abc import Callable
from itertools import chain
from typing import Any

from agents.turns.lisp.library import LIBRARY
from agents.turns.lisp.values import Bool, Builtin, Closure, Env, Form, Keyword, Map, Set, Symbol, Vector, to_lisp_value

_DECODERS: dict[str, Callable[..., Any]] = {
    ":": Keyword,
    "'": Symbol,
    "[": Vector.of,
    "(": Form.of,
    "#": lambda *members: Set.of(members),
    "{": lambda *parts: Map.of(zip(parts[::2], parts[1::2], strict=True)),
    "fn": Closure,
    "builtin": LIBRARY.__getitem__,
}


def dump_state(definitions: Env) -> str:
    """Serialize `definitions` as JSON, or as an empty string if there are none."""
    return json.dumps(_encode(definitions), separators=(",", ":")) if definitions else ""


def load_state(state: str) -> Env:
    """Deserialize the output of `dump_state`."""
    return dict(_decode(json.loads(state))) if state else {}


def _encode(value: Any) -> Any:
    """Convert `value` to JSON data. A type that JSON lacks is encoded as `[tag, *parts]`."""
    match value:
        case Keyword():
            return [":", value]
        case Symbol():
            return ["'", value.name]
        case Vector() | Set():
            return [{Vector: "[", Form: "(", Set: "#"}[type(value)], *map(_encode, value)]
        case Map():
            return ["{", *map(_encode, chain.from_iterable(value.items()))]
        case dict():
            return {name: _encode(item) for name, item in value.items()}
        case Closure():
            return ["fn", _encode(value.form), _encode(value.captured)]
        case Builtin():
            return ["builtin", value.name]
    return value.value if isinstance(value, Bool) else value


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return _DECODERS[data[0]](*map(_decode, data[1:]))
    if isinstance(data, dict):
        return {name: _decode(item) for name, item in data.items()}
    return to_lisp_value(data)
