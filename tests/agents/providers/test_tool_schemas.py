"""Tool schemas, adapted to the rules of the model APIs."""

import copy
import json
import re
from datetime import date
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from agents.providers.tool_schemas import (
    adapt_schema,
    adapt_schema_for_anthropic,
    adapt_schema_for_gemini,
    adapt_schema_for_llama_cpp,
)

ADAPTERS = [adapt_schema, adapt_schema_for_anthropic, adapt_schema_for_gemini, adapt_schema_for_llama_cpp]
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SINGLE_KEYWORDS = ["items", "not", "if", "then", "else", "contains", "propertyNames"]
BOOLEAN_KEYWORDS = ["additionalProperties", "unevaluatedProperties", "unevaluatedItems"]
LIST_KEYWORDS = ["anyOf", "oneOf", "allOf", "prefixItems"]
MAP_KEYWORDS = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"]


def build_object(**properties):
    return {"type": "object", "properties": properties}


def walk_subschemas(schema):
    yield schema
    children = [schema[keyword] for keyword in SINGLE_KEYWORDS if keyword in schema]
    children += [schema[keyword] for keyword in BOOLEAN_KEYWORDS if isinstance(schema.get(keyword), dict)]
    children += [child for keyword in LIST_KEYWORDS for child in schema.get(keyword, [])]
    children += [child for keyword in MAP_KEYWORDS for child in schema.get(keyword, {}).values()]
    for child in children:
        assert isinstance(child, dict)
        yield from walk_subschemas(child)


def assert_obeys_rules(root):
    json.dumps(root, allow_nan=False)
    Draft202012Validator.check_schema(root)  # this also compiles each pattern
    assert root["type"] == "object" and "properties" in root
    assert root.keys().isdisjoint(["anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref"])
    references = {"#", *(f"#/{keyword}/{name}" for keyword in MAP_KEYWORDS[-2:] for name in root.get(keyword, {}))}
    for schema in walk_subschemas(root):
        assert "array" not in schema.get("type", "") or "items" in schema
        assert schema.get("$ref", "#") in references
        assert not re.search(r"\(\?<?[=!]", schema.get("pattern", ""))


class Cat(BaseModel):
    kind: Literal["cat"]
    birthday: date | None = None


class Dog(BaseModel):
    kind: Literal["dog"]
    puppies: list[Dog] = []


class Household(BaseModel, extra="forbid"):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    postcode: Annotated[str, Field(pattern=r"^\d{5}(?:-\d{4})?$", max_length=5000)] | None = None
    counts: dict[str, int] = {}


def test_acceptable_schema_is_returned_equal():
    schema = Household.model_json_schema()
    assert adapt_schema(schema) == adapt_schema_for_anthropic(schema) == schema


def test_root_reference_is_inlined():
    schema = Dog.model_json_schema()
    assert adapt_schema(schema) == {"$defs": schema["$defs"], **schema["$defs"]["Dog"]}


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_root_union_keeps_its_properties_and_common_requirements(keyword):
    branches = [
        build_object(kind={"const": name}, **{name: value})
        | {"required": ["kind", name], "additionalProperties": False}
        for name, value in (("id", INTEGER), ("email", STRING))
    ]
    adapted = adapt_schema({"description": "A user.", keyword: branches})
    kind = {"anyOf": [{"const": "id"}, {"const": "email"}]}
    assert adapted["properties"] == {"kind": kind, "id": INTEGER, "email": STRING}
    assert adapted["required"] == ["kind"]
    assert adapted["description"].startswith("A user.\n") and '"required":["kind","email"]' in adapted["description"]


def test_root_intersection_keeps_every_property_and_requirement():
    parts = [{"$ref": "#/$defs/Named"}, build_object(age=INTEGER) | {"required": ["age"]}]
    adapted = adapt_schema({"allOf": parts, "$defs": {"Named": build_object(name=STRING) | {"required": ["name"]}}})
    assert (adapted["properties"], adapted["required"]) == ({"name": STRING, "age": INTEGER}, ["name", "age"])


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (True, {}),
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        ({"items": [STRING], "additionalItems": INTEGER}, {"prefixItems": [STRING], "items": INTEGER}),
        ({"items": [STRING], "additionalItems": False}, {"prefixItems": [STRING], "items": {}, "maxItems": 1}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
    ],
)
def test_equivalent_spelling_is_used(original, expected):
    assert adapt_schema(build_object(value=original)) == build_object(value=expected)


@pytest.mark.parametrize(
    "removed",
    [
        {"pattern": r"^\p{L}+$"},
        {"pattern": r"^(?!\.)"},
        {"pattern": "("},
        {"$ref": "#/$defs/Missing"},
        {"$ref": "other.json#/name"},
        {"type": "string[]"},
        {"required": True},
        {"maxLength": "5"},
        {"patternProperties": {r"\p{L}": STRING}, "additionalProperties": False},
    ],
)
def test_refused_keyword_moves_to_the_description(removed):
    adapted = adapt_schema(build_object(value={"description": "A value.", **removed}))["properties"]["value"]
    assert list(adapted) == ["description"] and adapted["description"].startswith("A value.\n")
    assert json.loads(adapted["description"].partition("applies: ")[2]) == removed


def test_reference_into_a_rewritten_keyword_keeps_its_target():
    adapted = adapt_schema(build_object(pair={"items": [INTEGER]}, first={"$ref": "#/properties/pair/items/0"}))
    validator = Draft202012Validator(adapted)
    assert validator.is_valid({"first": 1}) and not validator.is_valid({"first": "one"})


def test_reference_cycle_is_removed():
    definitions = {"A": {"$ref": "#/$defs/B"}, "B": {"anyOf": [{"$ref": "#/$defs/A"}, STRING]}}
    adapted = adapt_schema(build_object(value={"$ref": "#/$defs/A"}) | {"$defs": definitions})
    assert Draft202012Validator(adapted).is_valid({"value": "text"})


@pytest.mark.parametrize("adapt", ADAPTERS)
def test_deep_and_exponential_schemas_are_bounded(adapt):
    nested = STRING
    for _ in range(100_000):
        nested = {"type": "array", "items": nested, "default": nested}
    chain = {f"D{index}": {"anyOf": [{"$ref": f"#/$defs/D{index + 1}"}] * 2} for index in range(1500)}
    reference = {"$ref": "#/$defs/D0"}
    for schema in (build_object(value=nested), build_object(value=reference) | {"$defs": chain} | reference):
        adapted = adapt(schema)
        assert_obeys_rules(adapted)
        assert len(json.dumps(adapted)) < 500_000


def test_anthropic_gets_refused_property_names_in_the_description():
    schema = build_object(**{"$filter": STRING, "top": INTEGER}) | {"additionalProperties": False}
    adapted = adapt_schema_for_anthropic(schema)
    assert adapted["properties"] == {"top": INTEGER} and '"$filter":{"type":"string"}' in adapted["description"]
    assert Draft202012Validator(adapted).is_valid({"$filter": "open"})


def test_llama_cpp_gets_no_pattern_or_large_bound():
    postcode = adapt_schema_for_llama_cpp(Household.model_json_schema())["properties"]["postcode"]["anyOf"][0]
    assert postcode.keys() == {"type", "description"} and "5000" in postcode["description"]


def test_gemini_gets_inlined_definitions():
    adapted = adapt_schema_for_gemini(Household.model_json_schema())
    assert [pet["properties"]["kind"]["enum"] for pet in adapted["properties"]["pet"]["anyOf"]] == [["cat"], ["dog"]]
    for schema in walk_subschemas(adapted):
        assert schema.keys().isdisjoint(["$ref", "$defs", "const", "oneOf", "additionalProperties", "discriminator"])


NAMES = st.sampled_from(["a", "b", "é"])
SCALARS = st.sampled_from([None, True, 0, 1, 2.5, "", "a", "é1"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=4)
PATTERNS = st.sampled_from(["^a", r"^\p{L}+$", "^(?!a)"])
LITERAL_KEYWORDS = {
    "type": st.sampled_from(["object", "array", "string", "integer", ["array", "null"]]),
    "required": st.lists(NAMES, unique=True, max_size=2),
    "enum": st.lists(VALUES, max_size=2),
    "const": SCALARS,
    "pattern": PATTERNS,
    "minimum": st.just(1),
    "maxItems": st.sampled_from([1, 100]),
}


def build_keywords(strategies):
    entries = st.one_of([st.tuples(st.just(keyword), values) for keyword, values in strategies.items()])
    return st.lists(entries, min_size=1, max_size=4).map(dict)


def build_schemas(depth, references, is_draft_7):
    """Only properties refer to the root, so that no reference loops without descending into the value."""
    literals = LITERAL_KEYWORDS | ({"$ref": st.sampled_from(references)} if references else {})
    if depth == 0:
        return st.booleans() | build_keywords(literals)
    inner = build_schemas(depth - 1, references, is_draft_7)
    lists = st.lists(inner, min_size=1, max_size=3)
    keywords = dict.fromkeys(SINGLE_KEYWORDS + BOOLEAN_KEYWORDS, inner) | dict.fromkeys(LIST_KEYWORDS, lists)
    keywords["properties"] = st.dictionaries(NAMES, inner | st.just({"$ref": "#"}), max_size=2)
    keywords["patternProperties"] = st.dictionaries(PATTERNS, inner, max_size=1)
    if is_draft_7:
        keywords |= {"items": inner | lists, "additionalItems": inner}
    objects = {
        name: keywords[name] for name in ("properties", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
    }
    return build_keywords(literals | keywords) | build_keywords(objects)


def build_documents(is_draft_7):
    dialect = {"$schema": DRAFT_7} if is_draft_7 else {}
    return st.builds(
        lambda root, definition: root | {"$defs": {"A": definition, "B": {"allOf": [definition]}}} | dialect,
        build_schemas(2, ["#/$defs/A", "#/$defs/B/allOf/0"], is_draft_7),
        build_schemas(1, [], is_draft_7),
    )


KEYWORDS = st.sampled_from(
    [*SINGLE_KEYWORDS, *BOOLEAN_KEYWORDS, *LIST_KEYWORDS, *MAP_KEYWORDS, *LITERAL_KEYWORDS, "$ref", "$id", "$schema"]
) | st.sampled_from(["description", "additionalItems", "exclusiveMinimum", "dependencies", "a"])
MALFORMED_VALUES = st.recursive(
    SCALARS | st.sampled_from([False, -1, float("nan"), "array", "#", "#/$defs/a", "#/items", "(", DRAFT_7]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=12,
)
PROPERTY_SETTINGS = settings(max_examples=300, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@seed(12)
@PROPERTY_SETTINGS
@given(build_documents(False) | build_documents(True), st.lists(st.dictionaries(NAMES, VALUES), min_size=8, max_size=8))
def test_valid_arguments_stay_valid(schema, instances):
    original = jsonschema_rs.validator_for(schema, offline=True)
    for adapt in ADAPTERS:
        adapted = adapt(schema)
        assert_obeys_rules(adapted)
        assert adapt(adapted) == adapted
        validator = Draft202012Validator(adapted)
        assert [item for item in instances if original.is_valid(item) and not validator.is_valid(item)] == []


@seed(12)
@PROPERTY_SETTINGS
@given(st.dictionaries(KEYWORDS, MALFORMED_VALUES, max_size=5))
def test_malformed_schema_is_adapted_idempotently_without_mutation(schema):
    snapshot = copy.deepcopy(schema)
    for adapt in ADAPTERS:
        adapted = adapt(schema)
        assert_obeys_rules(adapted)
        assert adapt(adapted) == adapted
        assert schema == snapshot
