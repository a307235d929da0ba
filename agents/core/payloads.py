"""Parsing, validation and serialization of JSON from clients and of values from a project's code."""

import json
from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet
from django.utils.functional import Promise
from pydantic import AliasChoices, BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from conversation.errors import Invalid, describe_unknown_field
from conversation.text import clean_json

MAX_NESTING = 64


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def parse_json(document: str | bytes) -> Any:
    """Parse and sanitize `document`. Raises Invalid if it is malformed or nested deeper than MAX_NESTING.

    It uses the standard library's parser, which accepts a lone surrogate, so that `clean_json` can replace it.
    """
    try:
        value = json.loads(document, parse_constant=_reject_constant)
    except RecursionError:
        raise _build_nesting_error() from None
    except ValueError as error:
        raise Invalid(f"That is not valid JSON: {error}", code="malformed_json") from None
    _check_nesting(value)
    return clean_json(value)


def parse_object(document: str | bytes, error_message: str) -> dict[str, Any]:
    """Parse `document` as a JSON object. Raises Invalid with `error_message` if it is another JSON type."""
    value = parse_json(document)
    if not isinstance(value, dict):
        raise Invalid(error_message)
    return value


def _build_nesting_error() -> Invalid:
    return Invalid(f"JSON may be nested {MAX_NESTING} deep.", code="too_deep")


def _check_nesting(value: Any) -> None:
    items = [value]
    for _ in range(MAX_NESTING + 1):
        if not (containers := [item for item in items if type(item) in (dict, list)]):
            return
        items = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    raise _build_nesting_error()


def validate_payload[Model: BaseModel](model: type[Model], payload: Any) -> Model:
    """Return `payload` as an instance of `model`. Raises Invalid if it does not validate."""
    try:
        return model.model_validate(payload)
    except ValidationError as error:
        for detail in error.errors():
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                raise Invalid(describe_unknown_field(str(detail["loc"][0]), list_field_names(model))) from None
        raise Invalid.from_validation_error(error) from None


def list_field_names(model: type[BaseModel]) -> Iterator[str]:
    """Yield each field's documented name, which is its first alias."""
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        yield str(alias.choices[0] if isinstance(alias, AliasChoices) else alias or name)


def _convert_django_value(value: Any) -> Any:
    if isinstance(value, QuerySet):
        return list(value)
    if isinstance(value, Promise):
        return str(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON. Return the fields that the caller needs.")


def to_json(value: Any) -> Any:
    """Convert `value` to sanitized JSON-compatible values. QuerySets and lazy strings are evaluated."""
    return clean_json(to_jsonable_python(clean_json(value), fallback=_convert_django_value, inf_nan_mode="null"))
