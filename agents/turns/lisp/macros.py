"""Built-in macros: forms that expand to other forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

from agents.turns.lisp.binding import get_operands
from agents.turns.lisp.values import Form, Symbol, Vector

_THREADED = Symbol("threaded value")  # the reader cannot produce this name, so it never shadows a variable


def expand_macro(form: Form) -> Any:
    """Return the expansion of the macro call `form`, and cache it on the form."""
    if form.expansion is None:
        min_operands, macro = MACROS[form[0].name]
        form.expansion = macro(*get_operands(form, min_operands))
    return form.expansion


def _build_form(head: str, *rest: Any) -> Form:
    return Form.of(Symbol(head), *rest)


def _expand_defn(name: Any, *rest: Any) -> Form:
    without_docstring = rest[1:] if type(rest[0]) is str else rest
    return _build_form("def", name, _build_form("fn", name, *without_docstring))


def _expand_threading(value: Any, *steps: Any, last: bool = False, stop_at_nil: bool = False) -> Any:
    for step in steps:
        head, *args = step if type(step) is Form and step else [step]
        argument = _THREADED if stop_at_nil else value
        call = Form.of(head, *args, argument) if last else Form.of(head, argument, *args)
        if stop_at_nil:
            call = _build_form("let", Vector.of(_THREADED, value), _build_form("case", _THREADED, None, None, call))
        value = call
    return value


# By name: the minimum number of operands, and the expander.
MACROS: dict[str, tuple[int, Callable[..., Any]]] = {
    "defn": (2, _expand_defn),
    "when": (1, lambda test, *body: _build_form("if", test, _build_form("do", *body))),
    "when-not": (1, lambda test, *body: _build_form("if", test, None, _build_form("do", *body))),
    "if-not": (2, lambda test, then, *otherwise: _build_form("if", test, _build_form("do", *otherwise), then)),
    "when-let": (1, lambda bindings, *body: _build_form("if-let", bindings, _build_form("do", *body))),
    "doseq": (
        1,
        lambda bindings, *body: _build_form("do", _build_form("for", bindings, _build_form("do", *body, None)), None),
    ),
    "->": (1, _expand_threading),
    "->>": (1, partial(_expand_threading, last=True)),
    "some->": (1, partial(_expand_threading, stop_at_nil=True)),
    "some->>": (1, partial(_expand_threading, last=True, stop_at_nil=True)),
}
