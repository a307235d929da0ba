"""Normalize a schema to JSON Schema 2020-12, moving each unusable keyword to its description."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

from agents.providers.tool_schemas.keywords import (
    ANNOTATION_KEYWORDS,
    DEPENDENT_KEYWORDS,
    FORBIDDEN_AT_ROOT,
    IDENTIFIER_KEYWORDS,
    MAX_SCHEMA_DEPTH,
    NON_MONOTONIC_KEYWORDS,
    RECENT_KEYWORDS,
    SUBSCHEMA_KEYWORDS,
    TYPE_NAMES,
    Schema,
    append_note,
    get_types,
    has_base_uri,
    is_well_formed,
    map_subschemas,
    resolve_reference,
)

type KeywordFilter = Callable[[str, Any], bool]

DIALECT_URI = "https://json-schema.org/draft/2020-12/schema"
DEFINITION_REFERENCE = re.compile(r"#/(\$defs|definitions)/[\w.-]+", re.ASCII)


def _upgrade_keywords(schema: Schema) -> Schema:
    """Return a shallow copy of `schema`, with earlier drafts' tuples and exclusive bounds as 2020-12 spells them."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        if prefix_items := schema.pop("items"):
            schema["prefixItems"] = prefix_items
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if schema.get("items") is False and isinstance(prefix_items := schema.get("prefixItems", []), list):
        limit = schema.get("maxItems")
        schema["maxItems"] = min(limit, len(prefix_items)) if type(limit) is int else len(prefix_items)
        schema["items"] = {}
    for bound, exclusive_bound in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive_bound), bool) and schema.pop(exclusive_bound) and bound in schema:
            schema[exclusive_bound] = schema.pop(bound)
    return schema


def normalize_document(root: Schema, is_supported: KeywordFilter | None = None, *, is_relaxed: bool = False) -> Schema:
    """Normalize every subschema. If that relaxes any, start again without the NON_MONOTONIC_KEYWORDS."""
    normalizer = _Normalizer(root, is_supported, is_monotonic=is_relaxed)
    result = normalizer.normalize_root()
    if normalizer.has_relaxed and not is_relaxed:
        return normalize_document(root, is_supported, is_relaxed=True)
    return result


class _Normalizer:
    """One pass over a schema document."""

    def __init__(self, root: Schema, is_supported: KeywordFilter | None, *, is_monotonic: bool) -> None:
        self.has_relaxed = False
        self._root, self._is_supported, self._is_monotonic = root, is_supported, is_monotonic
        dialect = root.get("$schema")
        self._is_early_draft = isinstance(dialect, str) and "/draft-0" in dialect
        self._has_added_items = self._has_unevaluated_items = False
        self._hoisted_names: dict[str, str] = {}
        self._pending_references: list[str] = []
        defined = root["$defs"] if isinstance(root.get("$defs"), dict) else {}
        self._unused_names = (name for index in count(1) if (name := f"Schema{index}") not in defined)

    def normalize_root(self) -> Schema:
        result = self._normalize(self._root, 0, can_resolve=True)
        for reference in self._pending_references:  # the list grows as their targets are visited
            definition = self._normalize(resolve_reference(self._root, reference), 1, can_resolve=True)
            result.setdefault("$defs", {})[self._hoisted_names[reference]] = definition
        self.has_relaxed |= self._has_added_items and self._has_unevaluated_items
        if self._root.get("$schema") == DIALECT_URI and not self._is_supported:
            return {"$schema": DIALECT_URI, **result}
        return result

    def _normalize(self, schema: Any, depth: int, *, can_resolve: bool) -> Schema:
        if not isinstance(schema, dict):
            return {} if schema is True else self._replace_non_object(schema)
        can_resolve &= schema is self._root or not has_base_uri(schema)
        ignored = {
            keyword: schema[keyword] for keyword in schema if self._is_early_draft and keyword in RECENT_KEYWORDS
        }
        schema = _upgrade_keywords({keyword: value for keyword, value in schema.items() if keyword not in ignored})
        supported, removed = self._split_keywords(schema, depth, can_resolve=can_resolve)
        result = {
            keyword: map_subschemas(
                keyword, value, lambda item: self._normalize(item, depth + 1, can_resolve=can_resolve)
            )
            for keyword, value in supported.items()
        }
        if "$ref" in result:
            result["$ref"] = self._hoist_reference(result["$ref"])
        if "array" in get_types(result) and "items" not in result:
            result["items"], self._has_added_items = {}, True
        self._has_unevaluated_items |= "unevaluatedItems" in result
        self.has_relaxed |= bool(removed)
        append_note(result, removed | ignored)
        return result

    def _replace_non_object(self, value: Any) -> Schema:
        self.has_relaxed = True
        if value in TYPE_NAMES:
            return {"description": f"Type: {value}."}
        if value is False:
            return {"description": "No value is valid here."}
        return {"description": value} if isinstance(value, str) else {}

    def _split_keywords(self, schema: Schema, depth: int, *, can_resolve: bool) -> tuple[Schema, Schema]:
        """Return the keywords to keep, and those to quote in the description."""
        if self._is_monotonic and "anyOf" not in schema and "oneOf" in schema:
            schema["anyOf"] = schema.pop("oneOf")
        schema = {keyword: value for keyword, value in schema.items() if keyword not in IDENTIFIER_KEYWORDS}
        refused = {keyword for keyword, value in schema.items() if not self._is_allowed(keyword, value, depth)}
        if "$ref" in schema and (not can_resolve or resolve_reference(self._root, schema["$ref"]) is None):
            refused.add("$ref")
        if "$ref" in schema and self._is_early_draft:
            refused |= schema.keys() - ANNOTATION_KEYWORDS - {"$ref"}
        refused |= {dependent for keyword in refused for dependent in DEPENDENT_KEYWORDS.get(keyword, ())}
        supported = {keyword: value for keyword, value in schema.items() if keyword not in refused}
        return supported, {keyword: value for keyword, value in schema.items() if keyword in refused}

    def _is_allowed(self, keyword: str, value: Any, depth: int) -> bool:
        if self._is_monotonic and keyword in NON_MONOTONIC_KEYWORDS:
            return False
        if depth >= MAX_SCHEMA_DEPTH and keyword in SUBSCHEMA_KEYWORDS and value != {}:
            return False
        return is_well_formed(keyword, value) and (not self._is_supported or self._is_supported(keyword, value))

    def _hoist_reference(self, reference: str) -> str:
        """Return a reference that survives adapting: any target that may move or change is copied to `$defs`."""
        if reference == "#" and self._root.get("type") == "object" and self._root.keys().isdisjoint(FORBIDDEN_AT_ROOT):
            return reference
        match = DEFINITION_REFERENCE.fullmatch(reference)
        if match and is_well_formed(match[1], self._root[match[1]]):
            return reference
        if reference not in self._hoisted_names:
            self._hoisted_names[reference] = next(self._unused_names)
            self._pending_references.append(reference)
        return f"#/$defs/{self._hoisted_names[reference]}"
