"""Validation and parsing of a Responses request."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby

from agents.providers.base import ModelInput
from agents.testing.protocols.base import (
    SYSTEM_ROLES,
    Json,
    Refusal,
    build_input,
    compute_digest,
    find_unknown_key,
    get_blocks,
    join_text,
)
from agents.testing.protocols.models import get_vendor, is_reasoning_model
from agents.testing.protocols.openai_common import (
    BREAKPOINT,
    build_unknown_error,
    check_cache_parameters,
    check_effort,
    parse_function,
    require_keys,
)
from conversation.entries import Entry, Reasoning, Text, ToolCall, ToolResult

MIN_OUTPUT_TOKENS = 16
ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc"}
REQUIRED_FIELDS = {
    "message": ("role", "content"),
    "reasoning": ("summary",),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
}


def parse_responses_request(body: Json) -> ModelInput:
    """Return `body` as a script's input, or raise `Refusal` if OpenAI refuses it."""
    _check_parameters(body)
    items = get_items(body)
    for index, item in enumerate(items):
        _check_item(item, f"input[{index}].")
        if _get_type(item) == "reasoning":
            _check_reasoning(item, items[index + 1 : index + 2], body.get("store") is not False)
    check_cache_parameters(body, items)
    tools = [parse_function(tool, f"tools[{index}].") for index, tool in enumerate(body.get("tools") or ())]
    instructions = [Entry("system", body["instructions"])] if body.get("instructions") else []
    return build_input([*instructions, *_parse_items(items)], tools, body.get("max_output_tokens"))


def get_items(body: Json) -> list[Json]:
    """Return the input items of `body`. A string is shorthand for one user message."""
    return [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]


def encrypt_reasoning(item_id: str) -> str:
    """Return the complete `encrypted_content` of the reasoning item `item_id`."""
    return f"{item_id}.{compute_digest('encrypted_content', item_id)}"


@cache
def _load_parameter_names() -> frozenset[str]:
    # Importing the SDK is slow, and a server that only gets chat requests does not need it.
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params

    return Params.__required_keys__ | Params.__optional_keys__


def _check_parameters(body: Json) -> None:
    if name := find_unknown_key(body, _load_parameter_names()):
        raise build_unknown_error(name)
    require_keys(body, "", "model", "input")
    model, reasoning = body["model"], body.get("reasoning") or {}
    if reasoning and get_vendor(model) == "openai" and not is_reasoning_model(model):
        param = f"reasoning.{min(reasoning)}"
        message = f"Unsupported parameter: '{param}' is not supported with this model."
        raise Refusal(message, param, "unsupported_parameter")
    check_effort(model, reasoning.get("effort"), "reasoning.effort")
    if (limit := body.get("max_output_tokens")) is not None and limit < MIN_OUTPUT_TOKENS:
        message = f"Invalid 'max_output_tokens': expected a value >= {MIN_OUTPUT_TOKENS}, but got {limit} instead."
        raise Refusal(message, "max_output_tokens", "integer_below_min_value")
    if response_id := body.get("previous_response_id"):
        message = f"Previous response with id '{response_id}' not found."
        raise Refusal(message, "previous_response_id", "previous_response_not_found")


def _get_type(item: Json) -> str:
    return item.get("type") or ("message" if "role" in item else "item_reference")


def _is_model_output(item: Json) -> bool:
    return item.get("role") == "assistant" or _get_type(item) in ("reasoning", "function_call")


def _check_item(item: Json, path: str) -> None:
    item_type = _get_type(item)
    if item_type == "item_reference":
        raise _build_not_found_error(item["id"])
    if item_type not in REQUIRED_FIELDS:
        raise Refusal(f"Invalid value: '{item_type}'.", f"{path}type", "invalid_value")
    require_keys(item, path, *REQUIRED_FIELDS[item_type])
    prefix = ID_PREFIXES.get(item_type, "")
    if item.get("id") is not None and not item["id"].startswith(prefix):
        message = f"Invalid '{path}id': '{item['id']}'. Expected an ID that begins with '{prefix}'."
        raise Refusal(message, f"{path}id", "invalid_value")
    for key in (BREAKPOINT, "tool_calls", "tool_call_id"):
        if key in item:
            raise build_unknown_error(path + key)
    if item_type == "message":
        _check_message(item, path)


def _check_message(item: Json, path: str) -> None:
    if item["role"] not in ("user", "assistant", *SYSTEM_ROLES):
        raise Refusal(f"Invalid value: '{item['role']}'.", f"{path}role", "invalid_value")
    is_output = item["role"] == "assistant"
    if item.get("phase") not in ((None, "commentary", "final_answer") if is_output else (None,)):
        raise Refusal(f"Invalid phase '{item['phase']}' for role '{item['role']}'.", f"{path}phase", "invalid_value")
    block_types = ("output_text", "refusal") if is_output else ("input_text", "input_image", "input_file")
    for index, block in enumerate(get_blocks(item["content"], block_types[0])):
        if block["type"] not in block_types:
            message = f"Invalid value: '{block['type']}'. Supported values are: {', '.join(block_types)}."
            raise Refusal(message, f"{path}content[{index}]", "invalid_value")
        if is_output and BREAKPOINT in block:
            raise build_unknown_error(f"{path}content[{index}].{BREAKPOINT}")


def _check_reasoning(item: Json, following_items: list[Json], is_stored: bool) -> None:
    encrypted = item.get("encrypted_content") or ""
    item_id = item.get("id") or encrypted.partition(".")[0]
    if not encrypted and not is_stored:
        raise _build_not_found_error(item_id)
    if encrypted and encrypted != encrypt_reasoning(item_id):
        message = f"The encrypted content for item {item_id} could not be verified."
        raise Refusal(message, code="invalid_encrypted_content")
    if not any(map(_is_model_output, following_items)):
        message = f"Item '{item_id}' of type 'reasoning' was provided without its required following item."
        raise Refusal(message, "input")


def _build_not_found_error(item_id: str) -> Refusal:
    message = f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to false."
    return Refusal(message, "input", status=404)


def _parse_items(items: list[Json]) -> Iterator[Entry]:
    """Yield one entry for each input item, and one for each run of consecutive output items."""
    for is_output, group in groupby(items, _is_model_output):
        if is_output:
            yield Entry.from_parts("assistant", [_parse_output_item(item) for item in group])
        else:
            yield from map(_parse_input_item, group)


def _parse_output_item(item: Json) -> Text | Reasoning | ToolCall:
    match _get_type(item):
        case "reasoning":
            return Reasoning(join_text(item["summary"]))
        case "function_call":
            return ToolCall(item["call_id"], item["name"], item["arguments"])
    return Text(join_text(item["content"]))


def _parse_input_item(item: Json) -> Entry:
    if _get_type(item) == "function_call_output":
        return Entry.from_parts("tool", [ToolResult(item["call_id"], join_text(item["output"]))])
    return Entry(item["role"], join_text(item["content"]))
