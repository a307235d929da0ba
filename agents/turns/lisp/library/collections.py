"""Vectors, maps and sets. Every sequence function returns a vector."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, repeat
from typing import Any

from agents.turns.lisp.binding import get_item, to_vector
from agents.turns.lisp.convert import to_excerpt
from agents.turns.lisp.library.registry import register_builtin
from agents.turns.lisp.limits import LispError
from agents.turns.lisp.values import CostModel, Map, Set, Vector, get_size

_MISSING = object()


def _nth(items: Vector, index: int, default: Any = _MISSING) -> Any:
    if (item := get_item(items, index, default)) is _MISSING:
        raise LispError(f"index {index} is outside a collection of {len(items)}")
    return item


def _rest(items: Vector) -> Vector:
    return Vector(items[1:]).record_size((), items, get_size(items[0])) if items else items


def _get_in(collection: Any, path: Vector, default: Any = None) -> Any:
    item = reduce(lambda inner, key: get_item(inner, key, _MISSING), path, collection)
    return default if item is _MISSING else item


def _pair_up(parts: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    if len(parts) % 2:
        raise LispError("each key needs a value")
    return zip(parts[::2], parts[1::2], strict=True)


def _add_entries(base: Map, entries: Iterable[tuple[Any, Any]]) -> Map:
    added, result = dict(entries), Map(base)
    result.update(added)
    freed_size = sum(get_size(key) + get_size(base[key]) for key in added if key in base)
    return result.record_size(chain(added, added.values()), base, freed_size)


def _assoc(collection: Any, *parts: Any) -> Any:
    if collection is None or isinstance(collection, Map):
        return _add_entries(collection or Map.of(), _pair_up(parts))
    if not isinstance(collection, Vector):
        raise LispError(f"assoc needs a map or a vector, not {to_excerpt(collection)}")
    items, freed_size = list(collection), 0
    for index, value in _pair_up(parts):
        if not isinstance(index, int) or not 0 <= index <= len(items):
            raise LispError(f"index {to_excerpt(index)} is outside a collection of {len(items)}")
        freed_size += sum(map(get_size, items[index : index + 1]))
        items[index : index + 1] = [value]
    return Vector(items).record_size(parts[1::2], collection, freed_size)


def _iter_entries(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Map):
            yield from item.items()
        elif isinstance(item, Vector) and len(item) == 2:
            yield item
        elif item is not None:
            raise LispError(f"a map takes [key value] pairs, not {to_excerpt(item)}")


def _conj(collection: Any, *items: Any) -> Any:
    if isinstance(collection, Map):
        return _add_entries(collection, _iter_entries(items))
    if isinstance(collection, Set):
        added = Set.of(item for item in items if item not in collection)
        return Set(collection | added).record_size(added, collection)
    if isinstance(collection, str):
        raise LispError("use str to add to a string")
    base = to_vector(collection)
    return Vector(base + items).record_size(items, base)


def _dissoc(collection: Map, *keys: Any) -> Map:
    result = Map(collection)
    freed_size = sum(get_size(key) + get_size(result.pop(key)) for key in keys if key in result)
    return result.record_size((), collection, freed_size)


def _disj(members: Vector, *removed: Any) -> Set:
    removed_set = Set.of(removed)
    return Set.of(member for member in members if member not in removed_set)


def _range(start: float, end: float | None = None, step: float = 1) -> Iterator[float]:
    if end is None:
        start, end = 0, start
    while start < end if step >= 0 else start > end:
        yield start
        start += step


def _partition(drop_incomplete: bool, size: int, *rest: Any) -> Iterator[tuple[Any, ...]]:
    step, items = rest[0] if len(rest) == 2 else size, to_vector(rest[-1])
    if not isinstance(step, int) or min(size, step) < 1:
        raise LispError("a partition's size and step must be positive integers")
    end = len(items) - size + 1 if drop_incomplete else len(items)
    return (items[start : start + size] for start in range(0, end, step))


def _flatten(items: Vector) -> Iterator[Any]:
    for item in items:
        yield from _flatten(item) if isinstance(item, Vector) else [item]


register_builtin("count", "coll", lambda xs: len(xs or ()), CostModel.CONSTANT)
register_builtin("empty?", "coll", lambda xs: not xs, CostModel.CONSTANT)
register_builtin("not-empty", "coll", lambda xs: xs or None, CostModel.CONSTANT)
register_builtin("seq", "seq", lambda xs: xs or None, CostModel.CONSTANT)
register_builtin("vec doall", "seq", lambda xs: xs, CostModel.CONSTANT)
register_builtin("first key", "seq", lambda xs: get_item(xs, 0), CostModel.CONSTANT)
register_builtin("second val", "seq", lambda xs: get_item(xs, 1), CostModel.CONSTANT)
register_builtin("last peek", "seq", lambda xs: get_item(xs, len(xs) - 1), CostModel.CONSTANT)
register_builtin("nth", "seq int any?", _nth, CostModel.CONSTANT)
register_builtin("get", "any any any?", get_item, CostModel.CONSTANT)
register_builtin("get-in", "any seq any?", _get_in, CostModel.CONSTANT)
register_builtin(
    "contains?", "coll any", lambda xs, key: get_item(xs, key, _MISSING) is not _MISSING, CostModel.CONSTANT
)

register_builtin("rest", "seq", _rest, CostModel.COPY)
register_builtin("next", "seq", lambda xs: _rest(xs) or None, CostModel.COPY)
register_builtin("conj", "coll any*", _conj, CostModel.COPY)
register_builtin("into", "coll seq", lambda target, xs: _conj(target, *xs), CostModel.COPY)
register_builtin("assoc", "coll any any any*", _assoc, CostModel.COPY)
register_builtin("dissoc", "map any*", _dissoc, CostModel.COPY)
register_builtin("merge", "map*", lambda *maps: _conj(*maps) if maps else None, CostModel.COPY)

register_builtin("vector list", "any*", Vector.of)
register_builtin("hash-map", "any*", lambda *parts: Map.of(_pair_up(parts)))
register_builtin("set", "seq", Set.of)
register_builtin("disj", "seq any*", _disj)
register_builtin("keys", "map", lambda m: m.keys())
register_builtin("vals", "map", lambda m: m.values())
register_builtin("select-keys", "map seq", lambda m, keys: {key: m[key] for key in keys if key in m})
register_builtin("zipmap", "seq seq", lambda keys, values: dict(zip(keys, values, strict=False)))
register_builtin("frequencies", "seq", lambda xs: dict(Counter(xs)))
register_builtin("range", "num num? num?", _range)
register_builtin("repeat", "int any", lambda n, x: (x for _ in range(n)))
register_builtin("cons", "any seq", lambda x, xs: (x, *xs))
register_builtin("concat", "seq*", chain)
register_builtin("reverse", "seq", reversed)
register_builtin("distinct", "seq", lambda xs: iter(dict.fromkeys(xs)))
register_builtin("flatten", "seq", _flatten)
register_builtin("butlast pop", "seq", lambda xs: xs[:-1])
register_builtin("take", "int seq", lambda n, xs: xs[: max(n, 0)])
register_builtin("drop", "int seq", lambda n, xs: xs[max(n, 0) :])
register_builtin("take-last", "int seq", lambda n, xs: xs[-n:] if n > 0 else ())
register_builtin("subvec", "seq int int?", lambda xs, start, end=None: xs[start:end])
register_builtin("partition", "int any any?", lambda *args: _partition(True, *args))
register_builtin("partition-all", "int any any?", lambda *args: _partition(False, *args))
register_builtin("interleave", "seq*", lambda *collections: chain.from_iterable(zip(*collections, strict=False)))
register_builtin("interpose", "any seq", lambda separator, xs: [*chain.from_iterable(zip(repeat(separator), xs))][1:])
