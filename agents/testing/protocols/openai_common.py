"""Rules, errors and caching that Chat Completions and Responses have in common."""

from collections.abc import Iterator

from agents.providers.base import ToolSpec
from agents.testing.protocols.base import Json, Refusal, TokenCounts, get_blocks, omit_keys
from agents.testing.protocols.cache import Segment, apply_breakpoint_cache, apply_prefix_cache
from agents.testing.protocols.models import get_vendor, parse_gpt_version, requires_reasoning, supports_breakpoints
from agents.testing.protocols.schemas import COMBINATORS, find_root_violation, has_array_without_items

BREAKPOINT = "prompt_cache_breakpoint"


def format_openai_error(error: Refusal) -> Json:
    """Return OpenAI's error object for `error`."""
    error_type = "server_error" if error.status >= 500 else "invalid_request_error"
    code = error.code or ("rate_limit_exceeded" if error.status == 429 else None)
    return {"message": error.message, "type": error_type, "param": error.param, "code": code}


def build_unknown_error(param: str) -> Refusal:
    """Return the refusal of an unknown parameter."""
    return Refusal(f"Unknown parameter: '{param}'.", param, "unknown_parameter")


def require_keys(value: Json, path: str, *keys: str) -> None:
    """Refuse `value` if one of `keys` is missing or null. `path` prefixes the key in the error."""
    for key in keys:
        if value.get(key) is None:
            raise Refusal(f"Missing required parameter: '{path}{key}'.", path + key, "missing_required_parameter")


def parse_function(function: Json, path: str) -> ToolSpec:
    """Validate the function definition at `path`, and return it as a `ToolSpec`."""
    require_keys(function, path, "name")
    schema = function.get("parameters") or {}
    violation = find_root_violation(schema, (*COMBINATORS, "enum", "not")) if schema else None
    if violation or has_array_without_items(schema):
        message = f"Invalid schema for function '{function['name']}': {violation or 'array schema missing items'}."
        raise Refusal(message, f"{path}parameters", "invalid_function_parameters")
    return ToolSpec(function["name"], function.get("description") or "", schema)


def check_effort(model: str, effort: str | None, param: str) -> None:
    """Refuse a reasoning `effort` that `model` does not support."""
    if not requires_reasoning(model):
        return
    if effort == "none" or (effort == "minimal" and parse_gpt_version(model) != (5, 0)):
        message = f"Unsupported value: '{param}' does not support '{effort}' with this model."
        raise Refusal(message, param, "unsupported_value")


def check_cache_parameters(body: Json, items: list[Json]) -> None:
    """Refuse breakpoints and their options on OpenAI models before GPT-5.6."""
    if get_vendor(body["model"]) != "openai" or supports_breakpoints(body["model"]):
        return
    if "prompt_cache_options" in body:
        raise Refusal("prompt_cache_options is not supported on this model", "prompt_cache_options")
    if any(segment.is_breakpoint for item in items for segment in _split_item(item)):
        raise Refusal(f"{BREAKPOINT} is not supported on this model", BREAKPOINT)


def count_prompt(cache: set[str], body: Json, items: list[Json]) -> TokenCounts:
    """Apply the tools of `body` and the messages or input `items` to the model's kind of cache."""
    segments = [Segment(body.get("tools", [])), *(segment for item in items for segment in _split_item(item))]
    if not supports_breakpoints(body["model"]):
        return apply_prefix_cache(cache, body["model"], segments)
    implicit = (body.get("prompt_cache_options") or {}).get("mode") != "explicit"
    return apply_breakpoint_cache(cache, body["model"], segments, implicit)


def _split_item(item: Json) -> Iterator[Segment]:
    """Yield an item's fields, then its blocks. A string and the equivalent block give equal segments."""
    blocks = get_blocks(item.get("content") or item.get("output"))
    yield Segment(omit_keys(item, "content", "output", "type", "id", "status"), ends_message=not blocks)
    for count, block in enumerate(blocks, 1):
        value = block.get("text", omit_keys(block, BREAKPOINT))
        yield Segment(value, bool(block.get(BREAKPOINT)), count == len(blocks))
