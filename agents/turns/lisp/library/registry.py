"""Registration, argument validation and step costs of built-in functions."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from agents.turns.lisp.binding import to_vector
from agents.turns.lisp.convert import to_excerpt
from agents.turns.lisp.limits import COPIES_PER_STEP, SIZE_PER_STEP, LispError, check_size
from agents.turns.lisp.values import Builtin, CostModel, Env, HashTable, Map, Set, Vector, get_size

LIBRARY: Env = {}

_PARAMETER_TYPES: dict[str, tuple[Any, str]] = {
    "any": (object, ""),
    "num": (int | float, "a number"),
    "int": (int, "an integer"),
    "str": (str, "a string"),
    "map": (Map | None, "a map"),
    "coll": (Vector | Map | Set | str | None, "a collection"),
    "seq": (Vector | Map | Set | str | None, "a collection"),  # converted to a vector
}


def register_builtin(
    names: str, signature: str, implementation: Callable[..., Any], cost_model: CostModel = CostModel.TRAVERSAL
) -> None:
    """Add `implementation` to `LIBRARY` under each of the space-separated `names`.

    `signature` lists the parameter types. The suffix `?` marks an optional parameter, and `*` a variadic one.
    """
    parameters = signature.split()
    required_count = sum(type_name[-1] not in "?*" for type_name in parameters)
    arity = range(required_count, sys.maxsize if signature.endswith("*") else len(parameters) + 1)
    parameter_types = tuple(type_name.rstrip("?*") for type_name in parameters)
    for name in names.split():
        LIBRARY[name] = Builtin(
            name, parameter_types, arity, implementation, cost_model, inspect.iscoroutinefunction(implementation)
        )


def coerce_arguments(function: Builtin, args: Sequence[Any]) -> list[Any]:
    """Validate `args` against the signature of `function`, and return them converted to its parameter types."""
    if len(args) not in function.arity:
        raise LispError(f"{function.name} does not take {len(args)} argument(s)")
    if len(args) > 2:
        check_size(sum(map(get_size, args)) // 2)
    coerced_args, last_index = [], len(function.parameter_types) - 1
    for index, arg in enumerate(args):
        type_name = function.parameter_types[min(index, last_index)]
        types, description = _PARAMETER_TYPES[type_name]
        if not isinstance(arg, types):
            raise LispError(f"{function.name} needs {description} as argument {index + 1}, not {to_excerpt(arg)}")
        if type_name == "seq":
            arg = to_vector(arg)
        coerced_args.append(Map.of() if type_name == "map" and arg is None else arg)
    return coerced_args


def compute_call_steps(function: Builtin, args: Sequence[Any], coerced_args: Sequence[Any]) -> int:
    """Return the step cost of a call.

    It is proportional to the data traversed, so that the step limit bounds both time and memory.
    """
    total_size = sum(map(get_size, coerced_args))
    if function.cost_model is CostModel.TRAVERSAL or not args or args[0] is not coerced_args[0]:
        return 1 + total_size // SIZE_PER_STEP
    copied_count = (
        len(args[0]) if function.cost_model is CostModel.COPY and isinstance(args[0], Vector | HashTable) else 0
    )
    return 1 + (total_size - get_size(args[0])) // SIZE_PER_STEP + copied_count // COPIES_PER_STEP
