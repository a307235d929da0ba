"""Adapt a tool's JSON Schema to what model APIs accept, since one refused schema fails the whole request.

Adapting only relaxes: arguments that are valid under the original are valid under the result. A keyword that is removed
is quoted in the description of its schema, and the op still validates against the original.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from agents.providers.tool_schemas.keywords import (
    ANNOTATION_KEYWORDS,
    DEFINITION_KEYWORDS,
    LENGTH_KEYWORDS,
    MAX_SCHEMA_DEPTH,
    Schema,
    append_note,
    map_subschemas,
    resolve_reference,
)
from agents.providers.tool_schemas.normalization import normalize_document
from agents.providers.tool_schemas.root import flatten_root, remove_reference_cycles

MAX_INLINED_SUBSCHEMAS = 1000
MAX_GRAMMAR_REPETITIONS = 40  # llama.cpp refuses 2,000 repetitions, and multiplies the counts of nested ones
GEMINI_KEYWORDS = LENGTH_KEYWORDS | {"type", "title", "description", "default", "properties", "required", "items"}
GEMINI_KEYWORDS |= {"anyOf", "minimum", "maximum", "minProperties", "maxProperties", "pattern", "nullable"}
ANTHROPIC_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def adapt_schema(schema: Schema) -> Schema:
    """Return a copy of `schema` that is valid JSON Schema 2020-12, with a plain object at its root.

    References are local and resolve, arrays have `items`, patterns use portable syntax, and nesting is bounded.
    """
    normalized = normalize_document(schema if isinstance(schema, dict) else {})
    had_cycles = remove_reference_cycles(normalized)
    return normalize_document(flatten_root(normalized), is_relaxed=had_cycles)


def adapt_schema_for_anthropic(schema: Schema) -> Schema:
    """Adapt `schema`, and move the top-level properties whose names Anthropic refuses to the description."""
    root = adapt_schema(schema)
    names = [name for name in root["properties"] if not ANTHROPIC_PROPERTY_NAME.fullmatch(name)]
    if not names:
        return root
    append_note(root, {"properties": {name: root["properties"].pop(name) for name in names}})
    root.pop("additionalProperties", None)
    return normalize_document(root, is_relaxed=True)


def adapt_schema_for_llama_cpp(schema: Schema) -> Schema:
    """Adapt `schema`, and move patterns and large length bounds, which break llama.cpp's grammars, to descriptions."""
    return normalize_document(adapt_schema(schema), _is_grammar_keyword)


def adapt_schema_for_gemini(schema: Schema) -> Schema:
    """Adapt `schema` to the OpenAPI subset of Gemini's function declarations, which has no references."""
    root = normalize_document(adapt_schema(schema), is_relaxed=True)
    return normalize_document(_rewrite_as_openapi(root, root, (), count()), _is_gemini_keyword)


def _is_grammar_keyword(keyword: str, value: Any) -> bool:
    return keyword != "pattern" and not (keyword in LENGTH_KEYWORDS and value > MAX_GRAMMAR_REPETITIONS)


def _is_gemini_keyword(keyword: str, value: Any) -> bool:
    if keyword == "enum":
        return all(isinstance(item, str) and item for item in value)
    if keyword == "type":
        return isinstance(value, str)
    return keyword in GEMINI_KEYWORDS or (keyword, value) == ("format", "date-time")


def _rewrite_as_openapi(schema: Schema, root: Schema, path: tuple[str, ...], counter: Iterator[int]) -> Schema:
    """Inline references, and rewrite `const` and type lists. `path` has an entry for each enclosing schema."""
    result = {keyword: value for keyword, value in schema.items() if keyword not in DEFINITION_KEYWORDS}
    is_within_limits = next(counter) < MAX_INLINED_SUBSCHEMAS and len(path) < MAX_SCHEMA_DEPTH
    if (reference := result.get("$ref")) and is_within_limits and reference not in ("#", *path):
        del result["$ref"]
        annotations = {keyword: result.pop(keyword) for keyword in list(result) if keyword in ANNOTATION_KEYWORDS}
        inlined = _rewrite_as_openapi(
            resolve_reference(root, reference) | annotations, root, (*path, reference), counter
        )
        append_note(inlined, result)
        return inlined
    for keyword, value in result.items():
        result[keyword] = map_subschemas(
            keyword, value, lambda item: _rewrite_as_openapi(item, root, (*path, ""), counter)
        )
    if "const" in result:
        result["enum"] = [result.pop("const")]
    if isinstance(result.get("type"), list) and "anyOf" not in result:
        result["anyOf"] = [{"type": name} for name in result.pop("type")]
    return result
