"""Reduce a schema's root to a plain object, and remove the reference cycles that would prevent that."""

import json
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from agents.providers.tool_schemas.keywords import (
    ANNOTATION_KEYWORDS,
    COMBINATORS,
    DEFINITION_KEYWORDS,
    FORBIDDEN_AT_ROOT,
    MAX_SCHEMA_DEPTH,
    Schema,
    append_note,
    get_types,
    resolve_reference,
)


def _find_in_place_references(schema: Schema) -> Iterator[Schema]:
    """Yield the subschemas with a `$ref` that apply to the same value as `schema` does."""
    if "$ref" in schema:
        yield schema
    children = [child for keyword in COMBINATORS for child in schema.get(keyword, ())]
    children += [schema[keyword] for keyword in ("not", "if", "then", "else") if keyword in schema]
    for child in (*children, *schema.get("dependentSchemas", {}).values()):
        yield from _find_in_place_references(child)


def remove_reference_cycles(root: Schema) -> bool:
    """Remove references that loop without descending into the value, and return whether there were any."""
    targets = {
        f"#/{keyword}/{name}": item for keyword in DEFINITION_KEYWORDS for name, item in root.get(keyword, {}).items()
    }
    referrers = {name: list(_find_in_place_references(item)) for name, item in {"#": root, **targets}.items()}
    sorter = TopologicalSorter({name: [item["$ref"] for item in items] for name, items in referrers.items()})
    with suppress(CycleError):  # it still sorts every name that does not lead to a cycle
        sorter.prepare()
    while ready := sorter.get_ready():
        sorter.done(*ready)
        for name in ready:
            del referrers[name]
    for referrer in [item for items in referrers.values() for item in items if item["$ref"] in referrers]:
        append_note(referrer, {"$ref": referrer.pop("$ref")})
    return bool(referrers)


class _ObjectShape(NamedTuple):
    """What every object that is valid under some schema satisfies."""

    properties: dict[str, list[Schema]]  # each property's alternatives; `{}` among them allows any value
    required: list[str]
    is_closed: bool = False


def flatten_root(root: Schema) -> Schema:
    """Return a root of type object, with the properties of its references and combinators as its own."""
    result = dict(root)
    while "$ref" in result and result.keys() <= ANNOTATION_KEYWORDS | {"$ref", "$schema", "type"}:
        target = resolve_reference(root, result.pop("$ref"))
        result = {**target, **result}
    if removed := {keyword: result[keyword] for keyword in FORBIDDEN_AT_ROOT if keyword in result}:
        shape = _compute_shape(result, root, {}, 0)
        if "unevaluatedProperties" in result:
            removed["unevaluatedProperties"] = result["unevaluatedProperties"]
        result = {keyword: value for keyword, value in result.items() if keyword not in removed}
        result["properties"] = {name: _join_alternatives(items) for name, items in shape.properties.items()}
        result |= {"required": shape.required} if shape.required else {}
        append_note(result, removed)
    return {**result, "type": "object", "properties": result.get("properties", {})}


def _join_alternatives(alternatives: list[Schema]) -> Schema:
    return alternatives[0] if len(alternatives) == 1 else {"anyOf": sorted(alternatives, key=lambda item: not item)}


def _compute_shape(schema: Schema, root: Schema, cache: dict[int, _ObjectShape], depth: int) -> _ObjectShape:
    if depth > MAX_SCHEMA_DEPTH:
        return _ObjectShape({}, [])
    if id(schema) not in cache:
        is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        properties = {name: [item] for name, item in schema.get("properties", {}).items()}
        shapes = [_ObjectShape(properties, schema.get("required", []), is_closed)]
        referenced = [resolve_reference(root, schema["$ref"])] if "$ref" in schema else []
        shapes += [_compute_shape(item, root, cache, depth + 1) for item in (*referenced, *schema.get("allOf", ()))]
        for keyword in ("anyOf", "oneOf"):
            if branches := [item for item in schema.get(keyword, ()) if "object" in (get_types(item) or ["object"])]:
                shapes.append(_unite_shapes([_compute_shape(item, root, cache, depth + 1) for item in branches]))
        cache[id(schema)] = _intersect_shapes(shapes)
    return cache[id(schema)]


def _intersect_shapes(shapes: list[_ObjectShape]) -> _ObjectShape:
    """Combine shapes that all apply. Each property keeps its first definition that constrains it."""
    properties: dict[str, list[Schema]] = {}
    for shape in shapes:
        for name, alternatives in shape.properties.items():
            if name not in properties or ({} in properties[name] and {} not in alternatives):
                properties[name] = alternatives
    required = list(dict.fromkeys(name for shape in shapes for name in shape.required))
    return _ObjectShape(properties, required, any(shape.is_closed for shape in shapes))


def _unite_shapes(shapes: list[_ObjectShape]) -> _ObjectShape:
    """Combine shapes of which one applies. An open shape allows any value for a property that it does not define."""
    properties = {}
    for name in dict.fromkeys(name for shape in shapes for name in shape.properties):
        alternatives = (
            item for shape in shapes for item in shape.properties.get(name, [] if shape.is_closed else [{}])
        )
        properties[name] = list({json.dumps(item): item for item in alternatives}.values())
    required = [name for name in shapes[0].required if all(name in shape.required for shape in shapes)]
    return _ObjectShape(properties, required, all(shape.is_closed for shape in shapes))
