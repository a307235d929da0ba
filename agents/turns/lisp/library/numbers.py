"""Arithmetic, comparison and type predicates."""

import math
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from functools import partial, reduce
from itertools import pairwise, starmap
from typing import Any

from agents.turns.lisp.convert import to_excerpt
from agents.turns.lisp.library.registry import register_builtin
from agents.turns.lisp.limits import LispError
from agents.turns.lisp.values import (
    Bool,
    Builtin,
    Closure,
    CostModel,
    HashTable,
    Keyword,
    Map,
    Set,
    Vector,
    is_truthy,
    to_lisp_value,
)


def _register_arithmetic(name: str, signature: str, function: Callable[..., Any]) -> None:
    def run(*numbers: float) -> Any:
        try:
            return function(*numbers)
        except ZeroDivisionError:
            raise LispError("division by zero") from None
        except ArithmeticError, ValueError:
            raise LispError(f"{name} has no result for {to_excerpt(Vector.of(*numbers))}") from None

    register_builtin(name, signature, run)


def _make_variadic(operation: Callable[[Any, Any], Any], identity: int) -> Callable[..., Any]:
    """Return a function that folds `operation` over its arguments.

    A single argument is combined with `identity`: `(- 5)` is `(- 0 5)`. Each intermediate result is checked, so that
    none grows without bound.
    """
    return lambda *xs: reduce(lambda a, b: to_lisp_value(operation(a, b)), xs if len(xs) > 1 else (identity, *xs))


def _divide(a: float, b: float) -> float:
    return a // b if isinstance(a, int) and isinstance(b, int) and a % b == 0 else a / b


def _quotient(a: float, b: float) -> float:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def round_half_up(number: float, places: int = 0) -> Decimal:
    """Round the decimal digits of `number` to `places`, with halves away from zero: 2.675 gives 2.68."""
    digits = Decimal(repr(number))
    return digits.scaleb(places).to_integral_value(ROUND_HALF_UP).scaleb(-places)


def compare_values(a: Any, b: Any) -> int:
    """Return -1, 0 or 1 as `a` is less than, equal to or greater than `b`. nil sorts first."""
    if a == b:
        return 0
    if a is None or b is None:
        return -1 if a is None else 1
    if isinstance(a, Vector) and isinstance(b, Vector):
        return next(filter(None, map(compare_values, a, b, strict=False)), -1 if len(a) < len(b) else 1)
    if isinstance(a, Bool) and isinstance(b, Bool):
        return 1 if a.value else -1
    if any(isinstance(a, value_type) and isinstance(b, value_type) for value_type in (int | float, str)):
        return -1 if a < b else 1
    raise LispError(f"cannot compare {to_excerpt(a)} with {to_excerpt(b)}")


def _is_ordered(predicate: Callable[[int, int], bool], *values: Any) -> bool:
    if None in values:
        raise LispError("cannot compare nil")
    return all(predicate(compare_values(a, b), 0) for a, b in pairwise(values))


_register_arithmetic("+", "num*", _make_variadic(operator.add, 0))
_register_arithmetic("*", "num*", _make_variadic(operator.mul, 1))
_register_arithmetic("-", "num num*", _make_variadic(operator.sub, 0))
_register_arithmetic("/", "num num*", _make_variadic(_divide, 1))
_register_arithmetic("quot", "num num", _quotient)
_register_arithmetic("rem", "num num", lambda a, b: a - b * _quotient(a, b))
_register_arithmetic("mod", "num num", operator.mod)
_register_arithmetic("round", "num int?", lambda x, places=0: (float if places > 0 else int)(round_half_up(x, places)))
_register_arithmetic("pow", "num num", math.pow)
for _name in ("sqrt", "floor", "ceil", "exp", "log", "log10"):
    _register_arithmetic(_name, "num", getattr(math, _name))
register_builtin("inc", "num", lambda x: x + 1)
register_builtin("dec", "num", lambda x: x - 1)
register_builtin("abs", "num", abs)
register_builtin("int long", "num", int)
register_builtin("double float", "num", float)
register_builtin("min", "num num*", lambda *xs: min(xs))
register_builtin("max", "num num*", lambda *xs: max(xs))
register_builtin("zero?", "num", lambda x: x == 0)
register_builtin("pos?", "num", lambda x: x > 0)
register_builtin("neg?", "num", lambda x: x < 0)
register_builtin("even?", "int", lambda x: x % 2 == 0)
register_builtin("odd?", "int", lambda x: x % 2 == 1)

register_builtin("= ==", "any any*", lambda *xs: all(starmap(operator.eq, pairwise(xs))))
register_builtin("not=", "any any*", lambda *xs: any(starmap(operator.ne, pairwise(xs))))
register_builtin("compare", "any any", compare_values)
for _name, _predicate in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    register_builtin(_name, "any any*", partial(_is_ordered, _predicate))

register_builtin("identity", "any", lambda x: x, CostModel.CONSTANT)
register_builtin("not", "any", lambda x: not is_truthy(x), CostModel.CONSTANT)
register_builtin("boolean", "any", is_truthy, CostModel.CONSTANT)
register_builtin("some?", "any", lambda x: x is not None, CostModel.CONSTANT)
register_builtin("true?", "any", lambda x: x is Bool.TRUE, CostModel.CONSTANT)
register_builtin("false?", "any", lambda x: x is Bool.FALSE, CostModel.CONSTANT)
register_builtin("string?", "any", lambda x: type(x) is str, CostModel.CONSTANT)
_TYPES: dict[str, Any] = {
    "nil?": type(None),
    "boolean?": Bool,
    "number?": int | float,
    "int? integer?": int,
    "float?": float,
    "keyword?": Keyword,
    "map?": Map,
    "set?": Set,
    "vector? sequential? seq? list?": Vector,
    "coll?": Vector | HashTable,
    "fn?": Builtin | Closure,
}
for _name, _type in _TYPES.items():
    register_builtin(_name, "any", partial(lambda value_type, x: isinstance(x, value_type), _type), CostModel.CONSTANT)
