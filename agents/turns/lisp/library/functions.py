"""Higher-order built-ins, which call a function that the program supplies."""

from collections.abc import Callable, Iterable, Sequence
from functools import cmp_to_key
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from agents.turns.lisp.binding import to_vector
from agents.turns.lisp.evaluator import Evaluator
from agents.turns.lisp.library.numbers import compare_values
from agents.turns.lisp.library.registry import register_builtin
from agents.turns.lisp.limits import SIZE_PER_STEP, check_size
from agents.turns.lisp.values import Vector, get_size, is_truthy

KeyedItem = tuple[Any, Any]  # (the function's result, the item)


async def _map(machine: Evaluator, function: Any, *collections: Vector) -> Vector:
    results, size = [], 0
    for args in zip(*collections, strict=False):
        results.append(await machine.apply(function, *args))
        check_size(size := size + get_size(results[-1]))
    return Vector.of(*results)


def _register_keyed(names: str, finalize: Callable[[Iterable[KeyedItem]], Any]) -> None:
    """Register a built-in that applies its function to every item, and passes the (key, item) pairs to `finalize`."""

    async def run(machine: Evaluator, function: Any, items: Vector) -> Any:
        keys = await _map(machine, function, items)
        await machine.charge_steps(keys.size // SIZE_PER_STEP)
        return finalize(zip(keys, items, strict=True))

    register_builtin(names, "any seq", run)


def _register_short_circuit(name: str, stop_at: bool, finalize: Callable[[Vector, int, Any], Any]) -> None:
    """Register a built-in that stops at the first result whose truthiness is `stop_at`.

    Later items are skipped, because the function may call ops.
    """

    async def run(machine: Evaluator, function: Any, items: Vector) -> Any:
        for index, item in enumerate(items):
            if is_truthy(result := await machine.apply(function, item)) is stop_at:
                return finalize(items, index, result)
        return finalize(items, len(items), None)

    register_builtin(name, "any seq", run)


def _group_by_key(keyed: Iterable[KeyedItem]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for key, item in keyed:
        groups.setdefault(key, []).append(item)
    return groups


async def _mapcat(machine: Evaluator, function: Any, *collections: Vector) -> Iterable[Any]:
    return chain.from_iterable(map(to_vector, await _map(machine, function, *collections)))


async def _reduce(machine: Evaluator, function: Any, *rest: Any) -> Any:
    items = (*rest[:-1], *to_vector(rest[-1]))
    if not items:
        return await machine.apply(function)
    result = items[0]
    for item in items[1:]:
        result = await machine.apply(function, result, item)
    return result


async def _apply(machine: Evaluator, function: Any, *args: Any) -> Any:
    return await machine.apply(function, *args[:-1], *to_vector(args[-1]))


async def _is_less_than(machine: Evaluator, comparator: Any, a: Any, b: Any) -> bool:
    if comparator is None:
        await machine.charge_steps(1 + min(get_size(a), get_size(b)) // SIZE_PER_STEP)
        return compare_values(a, b) < 0
    result = await machine.apply(comparator, a, b)
    return result < 0 if isinstance(result, int | float) else is_truthy(result)


async def _merge_sort(machine: Evaluator, comparator: Any, keyed: Sequence[KeyedItem]) -> Sequence[KeyedItem]:
    """Sort `keyed` stably by key. Python's sort can neither await a comparator nor yield to the event loop."""
    if len(keyed) < 2:
        return keyed
    left = await _merge_sort(machine, comparator, keyed[: len(keyed) // 2])
    right = await _merge_sort(machine, comparator, keyed[len(keyed) // 2 :])
    merged, right_index = [], 0
    for item in left:
        while right_index < len(right) and await _is_less_than(machine, comparator, right[right_index][0], item[0]):
            merged.append(right[right_index])
            right_index += 1
        merged.append(item)
    return [*merged, *right[right_index:]]


async def _sort_by(machine: Evaluator, function: Any, *rest: Any) -> list[Any]:
    comparator, items = rest[0] if len(rest) == 2 else None, to_vector(rest[-1])
    keys = items if function is None else await _map(machine, function, items)
    return [item for _, item in await _merge_sort(machine, comparator, list(zip(keys, items, strict=True)))]


async def _sort(machine: Evaluator, *args: Any) -> list[Any]:
    return await _sort_by(machine, None, *args)


def _register_extremum(name: str, select: Callable[..., KeyedItem]) -> None:
    """Register a built-in that selects an item by its key. The last item wins a tie, as in Clojure."""

    async def run(machine: Evaluator, function: Any, *items: Any) -> Any:
        keyed = list(zip(await _map(machine, function, Vector.of(*items)), items, strict=True))
        _, item = select(reversed(keyed), key=cmp_to_key(lambda a, b: compare_values(a[0], b[0])))
        return item

    register_builtin(name, "any any any*", run)


register_builtin("map mapv", "any seq seq*", _map)
register_builtin("mapcat", "any seq seq*", _mapcat)
register_builtin("reduce", "any any any?", _reduce)
register_builtin("apply", "any any any*", _apply)
register_builtin("sort", "any any?", _sort)
register_builtin("sort-by", "any any any?", _sort_by)
_register_extremum("max-key", max)
_register_extremum("min-key", min)
_register_keyed("filter filterv", lambda keyed: (item for key, item in keyed if is_truthy(key)))
_register_keyed("remove", lambda keyed: (item for key, item in keyed if not is_truthy(key)))
_register_keyed("keep", lambda keyed: (key for key, _ in keyed if key is not None))
_register_keyed("group-by", _group_by_key)
_register_keyed("partition-by", lambda keyed: (map(itemgetter(1), run) for _, run in groupby(keyed, itemgetter(0))))
_register_short_circuit("some", True, lambda items, index, result: result)
_register_short_circuit("not-any?", True, lambda items, index, result: index == len(items))
_register_short_circuit("every?", False, lambda items, index, result: index == len(items))
_register_short_circuit("take-while", False, lambda items, index, result: items[:index])
_register_short_circuit("drop-while", False, lambda items, index, result: items[index:])
