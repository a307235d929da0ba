"""Binds names to values: destructuring and function parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from agents.turns.lisp.convert import to_excerpt
from agents.turns.lisp.limits import SIZE_PER_STEP, LispError
from agents.turns.lisp.values import Closure, Env, Form, Keyword, Map, Set, Symbol, Vector, collect_vector

_REST = Symbol("&")


class Body(NamedTuple):
    """The body of the function or loop being evaluated, which is the target of `recur`."""

    patterns: Sequence[Any]
    forms: Sequence[Any]
    env: Env


def to_vector(value: Any) -> Vector:
    """Return the items of a collection, string or nil as a vector. Raise `LispError` for any other value."""
    if type(value) is Vector:
        return value
    if value is not None and not isinstance(value, Vector | Map | Set | str):
        raise LispError(f"{to_excerpt(value)} is not a collection")
    return collect_vector(value.items() if isinstance(value, Map) else iter(value or ()))


def get_item(collection: Any, key: Any, default: Any = None) -> Any:
    """Return the item of `collection` at `key`, or `default` if there is none."""
    if isinstance(collection, Map):
        return collection.get(key, default)
    if isinstance(collection, Set):
        return key if key in collection else default
    if isinstance(collection, Vector | str) and isinstance(key, int) and 0 <= key < len(collection):
        return collection[key]
    return default


def parse_bindings(bindings: Any) -> list[tuple[Any, Any]]:
    """Split a binding vector into (pattern, form) pairs."""
    if type(bindings) is not Vector or len(bindings) % 2:
        raise LispError(f"bindings must be a vector of names and values, not {to_excerpt(bindings)}")
    return list(zip(bindings[::2], bindings[1::2], strict=True))


def bind_pattern(pattern: Any, value: Any, env: Env) -> int:
    """Destructure `value` into `env` according to `pattern`, and return the number of steps used."""
    if type(pattern) is Symbol:
        env[pattern.name] = value
        return 0
    if type(pattern) is Vector:
        return len(pattern) + _bind_items(pattern, value, env)
    if type(pattern) is Map:
        return len(pattern) + pattern.size // SIZE_PER_STEP + _bind_entries(pattern, value, env)
    raise LispError(f"{to_excerpt(pattern)} cannot be used as a name")


def _bind_items(pattern: Vector, value: Any, env: Env) -> int:
    items = to_vector(value)
    steps = 0 if items is value else len(items)
    subpatterns = iter(pattern)
    for index, subpattern in enumerate(subpatterns):
        if subpattern == _REST:
            steps += len(items) + bind_pattern(next(subpatterns, None), collect_vector(items[index:]) or None, env)
        elif subpattern == "as":
            steps += bind_pattern(next(subpatterns, None), value, env)
        else:
            steps += bind_pattern(subpattern, get_item(items, index), env)
    return steps


def _bind_entries(pattern: Map, value: Any, env: Env) -> int:
    defaults, steps = pattern.get("or"), 0
    if isinstance(defaults, Map) and not all(map(_is_constant, defaults.values())):
        raise LispError("the defaults after :or must be constants")
    for subpattern, key in pattern.items():
        if subpattern in ("keys", "strs"):
            if value and isinstance(value, Vector):  # such as named arguments, which would be silently ignored
                raise LispError(f"{to_excerpt(subpattern)} needs a map, not {to_excerpt(value)}")
            for name in to_vector(key):
                item = get_item(value, Keyword(getattr(name, "name", "")), get_item(defaults, name))
                steps += 1 + bind_pattern(name, item, env)
        elif subpattern == "as":
            steps += bind_pattern(key, value, env)
        elif subpattern != "or":
            steps += bind_pattern(subpattern, get_item(value, key, get_item(defaults, subpattern)), env)
    return steps


def _is_constant(form: Any) -> bool:
    if isinstance(form, Form | Symbol):
        return False
    if isinstance(form, Map):
        return all(map(_is_constant, [*form, *form.values()]))
    return all(map(_is_constant, form)) if isinstance(form, Vector | Set) else True


def parse_clauses(form: Form) -> Sequence[Any]:
    """Return the `([params] body...)` clauses of a `fn` form."""
    rest = form[2:] if len(form) > 1 and type(form[1]) is Symbol else form[1:]
    if rest and type(rest[0]) is Vector:
        return [rest]
    if rest and all(type(clause) is Form and clause and type(clause[0]) is Vector for clause in rest):
        return rest
    raise LispError("a function needs a vector of parameters")


def select_clause(closure: Closure, args: Sequence[Any]) -> tuple[Body, Sequence[Any]]:
    """Return the body of the clause whose arity matches `args`, and a value for each of its patterns."""
    name = closure.form[1].name if type(closure.form[1]) is Symbol else ""
    env = {**closure.captured, name: closure} if name else closure.captured
    for params, *forms in parse_clauses(closure.form):
        if len(params) >= 2 and params[-2] == _REST:
            if len(args) >= (required_count := len(params) - 2):
                values = [*args[:required_count], Vector.of(*args[required_count:]) or None]
                return Body((*params[:required_count], params[-1]), forms, env), values
        elif len(params) == len(args):
            return Body(params, forms, env), args
    raise LispError(f"{name or 'the function'} does not take {len(args)} argument(s)")


def get_operands(form: Form, min_count: int, max_count: int | None = None) -> tuple[Any, ...]:
    """Return the items of `form` after its head. Raise `LispError` if there are too few or too many."""
    if len(form) <= min_count or (max_count is not None and len(form) > max_count + 1):
        raise LispError(f"malformed {form[0].name}: {to_excerpt(form)}")
    return form[1:]
