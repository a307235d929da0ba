"""JSON Schema's keywords, the values that each accepts, and the helpers that walk and annotate a schema."""

import json
import math
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

type Schema = dict[str, Any]

MAX_SCHEMA_DEPTH = 20  # at two JSON levels each, a request stays within the 100 or so that parsers allow
MAX_LITERAL_DEPTH = 20
MAX_PATTERN_LENGTH = 2000
MAX_NOTE_LENGTH = 4000
TYPE_NAMES = ("object", "array", "string", "number", "integer", "boolean", "null")
COMBINATORS = ("allOf", "anyOf", "oneOf")
DEFINITION_KEYWORDS = ("$defs", "definitions")
FORBIDDEN_AT_ROOT = (*COMBINATORS, "enum", "const", "not", "$ref")
LIST_KEYWORDS = {*COMBINATORS, "prefixItems"}
MAP_KEYWORDS = {*DEFINITION_KEYWORDS, "properties", "patternProperties", "dependentSchemas"}
BOOLEAN_SCHEMA_KEYWORDS = {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
SINGLE_KEYWORDS = BOOLEAN_SCHEMA_KEYWORDS | {"items", "contains", "propertyNames", "contentSchema"}
SINGLE_KEYWORDS |= {"not", "if", "then", "else"}
SUBSCHEMA_KEYWORDS = LIST_KEYWORDS | MAP_KEYWORDS | SINGLE_KEYWORDS
ANNOTATION_KEYWORDS = {*DEFINITION_KEYWORDS, "title", "description", "default", "examples"}
IDENTIFIER_KEYWORDS = {"$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"}
# Drafts 4 to 7 ignore these.
RECENT_KEYWORDS = {"prefixItems", "dependentRequired", "dependentSchemas", "minContains", "maxContains"}
RECENT_KEYWORDS |= {"unevaluatedProperties", "unevaluatedItems"}
UNSUPPORTED_KEYWORDS = {"$dynamicRef", "$recursiveRef", "dependencies"}
# Relaxing a subschema of one of these can make the whole schema stricter.
NON_MONOTONIC_KEYWORDS = {"not", "if", "oneOf", "maxContains", "unevaluatedProperties", "unevaluatedItems"}
# Each value depends on its key for its meaning, so it is removed along with the key.
DEPENDENT_KEYWORDS = {
    "properties": ("additionalProperties",),
    "patternProperties": ("additionalProperties",),
    "prefixItems": ("items",),
    "if": ("then", "else"),
}
LENGTH_KEYWORDS = {"minLength", "maxLength", "minItems", "maxItems"}

# Lookaround, named groups, flags, backreferences, Python's own anchors, possessive quantifiers and set operations.
UNPORTABLE_REGEX_SYNTAX = re.compile(r"\(\?[^:]|\\[0-9AZz]|[*+?}]\+(?![^\[]*\])|\[\[|--|&&|~~|\|\|")


def _is_number(value: Any) -> bool:
    return (type(value) is int and value.bit_length() < 1000) or (type(value) is float and math.isfinite(value))


def _is_literal(value: Any, depth: int = 0) -> bool:
    """Return whether `value` is JSON that is nested at most MAX_LITERAL_DEPTH deep."""
    if isinstance(value, dict):
        return all(isinstance(key, str) for key in value) and _is_literal(list(value.values()), depth)
    if isinstance(value, list):
        return depth < MAX_LITERAL_DEPTH and all(_is_literal(item, depth + 1) for item in value)
    return value is None or isinstance(value, str | bool) or _is_number(value)


def _is_string_set(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value) and len(set(value)) == len(value)


def _is_type(value: Any) -> bool:
    return value in TYPE_NAMES or (_is_string_set(value) and bool(value) and set(value) <= set(TYPE_NAMES))


def _is_portable_pattern(value: Any) -> bool:
    """Return whether OpenAI accepts the pattern: it refuses lookaround, and what Python's `re` cannot compile."""
    if not isinstance(value, str) or len(value) > MAX_PATTERN_LENGTH:
        return False
    if UNPORTABLE_REGEX_SYNTAX.search(re.sub(r"\\\W", "_", value)):
        return False
    try:
        re.compile(value)
    except re.PatternError, OverflowError, RecursionError:
        return False
    return True


LITERAL_CHECKS: dict[str, Callable[[Any], bool]] = {
    "type": _is_type,
    "pattern": _is_portable_pattern,
    "required": _is_string_set,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "examples": lambda value: isinstance(value, list),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_is_string_set, value.values())),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(
        ("title", "description", "format", "$comment", "contentEncoding", "contentMediaType"),
        lambda value: isinstance(value, str),
    ),
    **dict.fromkeys(
        (*LENGTH_KEYWORDS, "minProperties", "maxProperties", "minContains", "maxContains"),
        lambda value: _is_number(value) and value >= 0 and value == int(value),
    ),
}


def is_well_formed(keyword: Any, value: Any) -> bool:
    """Return whether `value` has the shape that `keyword` needs. Subschemas are checked when they are visited."""
    if keyword in SINGLE_KEYWORDS:
        return isinstance(value, dict | bool)
    if keyword in LIST_KEYWORDS:
        return isinstance(value, list) and bool(value)
    if keyword in MAP_KEYWORDS:
        is_valid_name = _is_portable_pattern if keyword == "patternProperties" else lambda name: isinstance(name, str)
        return isinstance(value, dict) and all(map(is_valid_name, value))
    if not isinstance(keyword, str) or keyword in UNSUPPORTED_KEYWORDS or not _is_literal(value):
        return False
    return keyword not in LITERAL_CHECKS or LITERAL_CHECKS[keyword](value)


def map_subschemas(keyword: str, value: Any, convert: Callable[[Any], Schema]) -> Any:
    """Return a copy of a well-formed keyword's `value`, with `convert` applied to each subschema in it."""
    if keyword in LIST_KEYWORDS:
        return [convert(item) for item in value]
    if keyword in MAP_KEYWORDS:
        return {name: convert(item) for name, item in value.items()}
    if keyword in SINGLE_KEYWORDS and not (keyword in BOOLEAN_SCHEMA_KEYWORDS and isinstance(value, bool)):
        return convert(value)
    return json.loads(json.dumps(value)) if isinstance(value, dict | list) else value


def append_note(schema: Schema, removed: Schema) -> None:
    """Quote the `removed` keywords in the description of `schema`."""
    if not removed:
        return
    try:
        quoted = json.dumps(removed, ensure_ascii=False, separators=(",", ":"), skipkeys=True, default=str)
    except ValueError, RecursionError:
        quoted = ", ".join(map(str, removed))
    quoted = quoted if len(quoted) <= MAX_NOTE_LENGTH else f"{quoted[:MAX_NOTE_LENGTH]}…"
    schema["description"] = f"{schema.get('description', '')}\nThis JSON Schema also applies: {quoted}".lstrip()


def get_types(schema: Schema) -> list[str]:
    """Return the types that `schema` declares, as a list."""
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def resolve_reference(root: Schema, reference: Any) -> Any:
    """Return the subschema that a local JSON pointer names, or None. A nested `$id` would change its base URI."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for token in unquote(reference).split("/")[1:]:
        if target is not root and has_base_uri(target):
            return None
        children = {str(index): item for index, item in enumerate(target)} if isinstance(target, list) else target
        target = children.get(token.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
    return target if isinstance(target, dict | bool) else None


def has_base_uri(schema: Any) -> bool:
    """Return whether `schema` has an `$id` that changes the base URI of its references."""
    return isinstance(schema, dict) and isinstance(schema.get("$id"), str) and not schema["$id"].startswith("#")
