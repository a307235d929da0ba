"""Convert a ModelInput to pydantic-ai's messages and request parameters."""

from collections.abc import Iterator

from pydantic_ai.messages import (
    CachePoint,
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agents.providers.base import ModelInput
from agents.providers.history import find_turn_start, normalize_history
from agents.providers.protocols.messages import PrefixHash
from conversation.entries import Entry, Part, Reasoning, Text, ToolCall

PART_FIELDS = ("id", "provider_name", "provider_details")
THINKING_FIELDS = (*PART_FIELDS, "signature")
CACHE_POINT_COUNT = 2  # one reads what the previous turn wrote, and one writes for the next


def build_parameters(model_input: ModelInput) -> ModelRequestParameters:
    """Return the system prompt and the tools of `model_input`."""
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema={"type": "object"} | tool.parameters,
            strict=False,
        )
        for tool in model_input.tools
    ]
    instructions = [InstructionPart(model_input.system)] if model_input.system.strip() else []
    return ModelRequestParameters(function_tools=tools, instruction_parts=instructions)


def build_messages(
    model_input: ModelInput, model_name: str, *, uses_cache: bool, binds_thinking: bool
) -> tuple[list[ModelMessage], str]:
    """Return the messages, and the digest that the reply's reasoning is bound to (empty unless `binds_thinking`)."""
    entries = normalize_history(model_input)
    cache_indexes = _find_cache_indexes(entries) if uses_cache else []
    prefix = PrefixHash()
    prefix.update([model_input.tools, model_input.system])
    tool_names: dict[str, str] = {}
    messages: list[ModelMessage] = []
    for index, entry in enumerate(entries):
        digest = prefix.digest if binds_thinking else ""
        parts = [part for part in entry.parts if _is_replayable(part, model_name, digest)]
        if binds_thinking:
            prefix.update([entry.role, parts])
        if entry.role == "assistant":
            tool_names.update((call.id, call.name) for call in entry.calls)
            messages.append(_build_response(parts, model_name))
        else:
            _append_request_part(messages, _build_request_part(entry, tool_names, index in cache_indexes))
    return messages, prefix.digest if binds_thinking else ""


def _find_cache_indexes(entries: list[Entry]) -> list[int]:
    """Return the indexes of the last prompts in the stable history. Only a prompt can hold a CachePoint."""
    return [index for index in range(find_turn_start(entries)) if entries[index].role == "user"][-CACHE_POINT_COUNT:]


def _is_replayable(part: Part, model_name: str, prefix_digest: str) -> bool:
    if isinstance(part, Reasoning):  # pydantic-ai would send another model's reasoning as tagged text
        data = part.provider_data
        return data is not None and (data.model, data.prefix_digest) == (model_name, prefix_digest)
    if isinstance(part, Text):  # blank text is refused, but Gemini puts signatures on it
        return bool(part.text.strip() or part.get_provider_fields(model_name).get("provider_details"))
    return True


def _build_request_part(entry: Entry, tool_names: dict[str, str], has_cache_point: bool) -> ModelRequestPart:
    if result := entry.result:
        return ToolReturnPart(
            tool_names.get(result.call_id, "unnamed"),
            result.text if result.text.strip() else "(empty)",
            result.call_id,
            outcome="failed" if result.failed else "success",
        )
    # Always a list, so that a prompt has the same wire format with and without a cache point.
    return UserPromptPart([entry.content, CachePoint()] if has_cache_point else [entry.content])


def _append_request_part(messages: list[ModelMessage], part: ModelRequestPart) -> None:
    if messages and isinstance(request := messages[-1], ModelRequest):
        request.parts = [*request.parts, part]
    else:
        messages.append(ModelRequest([part]))


def _build_response(parts: list[Part], model_name: str) -> ModelResponse:
    provider_names = (part.get_provider_fields(model_name).get("provider_name") for part in parts)
    return ModelResponse(
        list(_convert_parts(parts, model_name)), provider_name=next(filter(None, provider_names), None)
    )


def _convert_parts(parts: list[Part], model_name: str) -> Iterator[ModelResponsePart]:
    has_reasoning = any(isinstance(part, Reasoning) for part in parts)
    for part in parts:
        stored_fields = part.get_provider_fields(model_name)
        names = THINKING_FIELDS if isinstance(part, Reasoning) else PART_FIELDS
        fields = {name: stored_fields[name] for name in names if name in stored_fields}
        if not has_reasoning:
            fields.pop("id", None)  # OpenAI refuses an item's id without the reasoning that preceded it
        match part:
            case Text():
                yield TextPart(part.text, **fields)
            case Reasoning():
                yield ThinkingPart(part.text, **fields)
            case ToolCall():
                yield ToolCallPart(part.name, part.arguments, part.id, **fields)
