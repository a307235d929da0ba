"""The vendors' rules for the JSON Schema of a tool's parameters."""

from typing import Any

from agents.testing.protocols.base import Json

COMBINATORS = ("anyOf", "oneOf", "allOf")
SCHEMA_MAP_KEYWORDS = ("properties", "$defs", "definitions")
SUBSCHEMA_KEYWORDS = ("items", "prefixItems", "additionalProperties", *COMBINATORS)


def find_root_violation(schema: Json, forbidden_keywords: tuple[str, ...] = COMBINATORS) -> str | None:
    """Describe why the top level of `schema` is invalid, or return None."""
    if any(keyword in schema for keyword in forbidden_keywords):
        return f"schema does not support {', '.join(forbidden_keywords)} at the top level"
    if schema.get("type") != "object":
        return f"schema must have type 'object', got {schema.get('type')!r}"
    return None


def has_array_without_items(schema: Any) -> bool:
    """Return whether `schema`, or a list of schemas, declares an array without `items` at any depth."""
    if isinstance(schema, list):
        return any(map(has_array_without_items, schema))
    if not isinstance(schema, dict):
        return False
    types = schema.get("type")
    if "items" not in schema and "array" in (types if isinstance(types, list) else [types]):
        return True
    children = [schema[keyword] for keyword in SUBSCHEMA_KEYWORDS if keyword in schema]
    children += [child for keyword in SCHEMA_MAP_KEYWORDS for child in schema.get(keyword, {}).values()]
    return has_array_without_items(children)
