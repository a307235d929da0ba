"""Check a call's arguments against a schema from an untrusted server, in bounded time.

The check runs on the event loop. What it cannot decide is left to the server, which must validate its input anyway.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from time import thread_time
from typing import Any

import attrs
import regex
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.protocols import Validator
from jsonschema.validators import Draft202012Validator, extend, validator_for
from referencing import Registry

from agents.providers.tool_schemas import adapt_schema
from conversation.errors import Invalid
from conversation.text import truncate_text

TIMEOUT_SECONDS = 0.05  # of CPU time, for each schema that is tried
MAX_PATTERN_LENGTH = 2000
MAX_UNROLLED_PATTERN_LENGTH = 200_000  # `regex` unrolls `{n}` and `+` as it compiles, and compiling has no timeout
MESSAGE_BYTES = 500

type Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError] | None]

_deadline: ContextVar[float] = ContextVar("deadline")


class ArgumentValidator:
    """Validates against the server's schema, and against its adapted form where the original cannot be evaluated."""

    def __init__(self, schema: dict[str, Any]) -> None:
        adapted = adapt_schema(schema)
        candidates = [schema, adapted] if _is_valid_schema(schema) else [adapted]
        self.schema = candidates[0]
        # With a registry of its own, a validator fetches no URL that the schema names.
        self._validators = [_extend_dialect(_get_dialect(item))(item, registry=Registry()) for item in candidates]

    def validate(self, arguments: dict[str, Any]) -> None:
        """Raise Invalid if `arguments` are known to violate the schema."""
        for validator in self._validators:
            errors, is_complete = _collect_errors(validator, arguments)
            if errors:
                error = _choose_error(errors)
                raise Invalid.from_problems(
                    [{"loc": error.absolute_path, "msg": truncate_text(error.message, MESSAGE_BYTES)}]
                )
            if is_complete:
                return


def _get_dialect(schema: dict[str, Any]) -> type[Validator]:
    return validator_for(schema, Draft202012Validator)


def _is_valid_schema(schema: dict[str, Any]) -> bool:
    try:
        dialect = _get_dialect(schema)
        return dialect(dialect.META_SCHEMA).is_valid(schema)
    except Exception:  # such as a `$schema` that is no URI, or nesting past the recursion limit
        return False


def _collect_errors(validator: Validator, arguments: dict[str, Any]) -> tuple[list[ValidationError], bool]:
    """Return the errors found, and whether the whole schema was evaluated."""
    errors = []
    _deadline.set(thread_time() + TIMEOUT_SECONDS)
    try:
        for error in validator.iter_errors(arguments):
            errors.append(error)
    except Exception:  # a timeout, an unresolvable or circular `$ref`, or a pattern that does not compile
        return errors, False
    return errors, True


def _choose_error(errors: list[ValidationError]) -> ValidationError:
    """Return the most relevant of `errors`, or the first if they cannot be ranked."""
    try:
        best_error: ValidationError = best_match(errors)
    except Exception:  # ranking reads `type`, which the metaschema does not check under an unknown keyword
        return errors[0]
    return best_error


def _get_remaining_seconds() -> float:
    """Return the CPU time left for this validation, or raise TimeoutError."""
    if (seconds := _deadline.get() - thread_time()) <= 0:
        raise TimeoutError
    return seconds


@cache
def _extend_dialect(dialect: type[Validator]) -> Any:
    """Return a validator class for `dialect` whose keywords all observe the deadline."""
    keywords: dict[str, Any] = {name: BOUNDED_KEYWORDS.get(name, check) for name, check in dialect.VALIDATORS.items()}
    extended = extend(dialect, {name: _add_deadline(check) for name, check in keywords.items()})  # type: ignore[no-untyped-call]
    extended.evolve = attrs.evolve  # the default returns to an unbounded class at each subschema that has `$schema`
    return extended


def _add_deadline(check: Keyword) -> Keyword:
    """Wrap `check` so that it raises TimeoutError once the deadline has passed."""

    def check_keyword(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError] | None:
        _get_remaining_seconds()
        return check(validator, value, instance, schema)

    return check_keyword


def _estimate_unrolled_length(pattern: str) -> int:
    """Return an upper bound on the length of `pattern` with its repetitions unrolled, as if all its groups nested."""
    atom_counts = [int(count) for count in regex.findall(r"(?<!\))\{(\d+)", pattern)]
    group_counts = [int(count or 1) for count in regex.findall(r"\)(?:\+|\{(\d+))", pattern)]
    return len(pattern) * (max(atom_counts, default=1) + 1) * math.prod(count + 1 for count in group_counts)


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile `pattern`, or raise ValueError if its compilation time cannot be bounded."""
    if len(pattern) > MAX_PATTERN_LENGTH or _estimate_unrolled_length(pattern) > MAX_UNROLLED_PATTERN_LENGTH:
        raise ValueError("The pattern exceeds MAX_PATTERN_LENGTH or MAX_UNROLLED_PATTERN_LENGTH.")
    if regex.search(r"\(\?[\w-]*[xfV]", pattern):
        raise ValueError("The length of a pattern with the flag x, f or V cannot be estimated.")
    return regex.compile(pattern, cache_pattern=False)


def _matches_pattern(pattern: str, text: str) -> bool:
    return bool(_compile_pattern(pattern).search(text, timeout=_get_remaining_seconds()))


def _check_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """Validate the `pattern` keyword with a timeout."""
    if isinstance(instance, str) and not _matches_pattern(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _check_pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """Validate the `patternProperties` keyword with a timeout."""
    for name in instance if isinstance(instance, dict) else ():
        for pattern, subschema in patterns.items():
            if _matches_pattern(pattern, name):
                yield from validator.descend(instance[name], subschema, path=name, schema_path=pattern)


def _check_additional_properties(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """Match `patternProperties` here, since the library's check would match them with `re`."""
    if isinstance(instance, dict):
        patterns = schema.get("patternProperties", ())
        unmatched = {
            name: instance[name]
            for name in instance
            if not any(_matches_pattern(pattern, name) for pattern in patterns)
        }
        check = Draft202012Validator.VALIDATORS["additionalProperties"]
        yield from check(validator, value, unmatched, {"properties": schema.get("properties", {})})


def _check_unique_items(validator: Any, is_unique: bool, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """Compare items by their JSON, since the library's check takes quadratic time on objects."""
    items = instance if is_unique and isinstance(instance, list) else []
    if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
        yield ValidationError(f"{instance!r} has duplicate items")


def _abort_validation(validator: Any, value: Any, instance: Any, schema: Any) -> None:
    """Raise NotImplementedError, which marks the validation as incomplete."""
    raise NotImplementedError("The library evaluates this keyword with `re`, and follows references without a bound.")


BOUNDED_KEYWORDS: dict[str, Keyword] = {
    "pattern": _check_pattern,
    "patternProperties": _check_pattern_properties,
    "additionalProperties": _check_additional_properties,
    "uniqueItems": _check_unique_items,
    "unevaluatedProperties": _abort_validation,
    "unevaluatedItems": _abort_validation,
}
