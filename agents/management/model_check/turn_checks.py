"""Check what a turn needs: streaming, a tool round, and a second turn after thinking."""

import json
import secrets

from agents.management.model_check.conversation import Conversation
from agents.management.model_check.probe import ModelCall, Probe
from agents.management.model_check.results import Result, Status, quote_text
from agents.providers.base import Provider, ToolSpec
from agents.providers.history import is_json_object
from conversation.entries import Entry, ToolCall, ToolResult

MAX_TOOL_ROUNDS = 3
TOOL_NAME = "find_order"
TOOL_SCHEMA = {
    "type": "object",
    "properties": {"number": {"type": "integer", "description": "The order's number."}},
    "required": ["number"],
}
ORDER_NUMBER = 4172
STREAMING_PROMPT = "Count from 1 to 30, separated by commas."
TOOL_PROMPT = f"What is the tracking code of order {ORDER_NUMBER}?"
THINKING_PROMPT = (
    "Think carefully. My order's number is the smallest number above 4000 that leaves 2 when divided by 3,"
    " 2 when divided by 5 and 12 when divided by 13."
)
TEMPLATE_FIX = "Check that the server uses the model's own chat template, and that the name is of a chat model."
TOOLS_FIX = (
    "Use a model trained for tools, and enable its tool parser on a self-hosted server (vLLM: --tool-call-parser;"
    ' llama.cpp: --jinja). To run without tools, set "tools" to false in MATRIX_MODEL_OPTIONS.'
)


async def check_streaming(probe: Probe) -> Result:
    """Check that a reply arrives in several deltas."""
    call = await Conversation(probe).send_prompt(STREAMING_PROMPT)
    if not call.text:
        return Result(Status.FAIL, "The reply had no text.", TEMPLATE_FIX)
    if call.delta_count == 1:
        fix = "Enable streaming on the server, and disable response buffering in any proxy in front of it."
        return Result(Status.FAIL, f"The whole reply arrived in one delta: {quote_text(call.text)}", fix)
    return Result(Status.PASS, f"{call.delta_count} deltas, the first after {call.first_delta_seconds:.1f} s.")


async def check_tool_round(probe: Probe) -> Result:
    """Check that the model calls a tool with the right argument, and answers from its result."""
    if not probe.provider.uses_tools:
        return Result(Status.SKIP, "Tools are off for this model.")
    conversation, tracking_code = Conversation(probe, tools=_build_tools(probe.provider)), _generate_tracking_code()
    call = await conversation.send_prompt(TOOL_PROMPT)
    if not (tool_calls := call.reply.entry.calls):
        return Result(Status.FAIL, f"The model called no tool, and wrote {quote_text(call.text)}", TOOLS_FIX)
    if not any(map(_is_expected_call, tool_calls)):
        actual = quote_text(f"{tool_calls[0].name} {tool_calls[0].arguments}")
        return Result(Status.FAIL, f"Expected {TOOL_NAME} with number {ORDER_NUMBER}, got {actual}", TOOLS_FIX)
    answer = (await _run_tool_rounds(conversation, call, tracking_code))[-1]
    if tracking_code not in answer.text:
        fix = "Check that the server's chat template renders tool results, or use a larger model."
        return Result(
            Status.FAIL, f"The answer lacks the tool's result {tracking_code}: {quote_text(answer.text)}", fix
        )
    return Result(Status.PASS, f"Called {TOOL_NAME} with number {ORDER_NUMBER}, and answered from its result.")


async def check_thinking(probe: Probe) -> Result:
    """Check that the server accepts a history with reasoning, within a turn and after the per-turn section changes."""
    tools = _build_tools(probe.provider)
    conversation = Conversation(probe, tools=tools)
    call = await conversation.send_prompt(f"{THINKING_PROMPT} {'Look that order up.' if tools else 'What is it?'}")
    first_turn = await _run_tool_rounds(conversation, call, _generate_tracking_code())
    if not any(entry.has_reasoning for entry in first_turn):
        return Result(
            Status.SKIP, 'The model did not think. If it can, set "reasoning_effort" in MATRIX_MODEL_OPTIONS.'
        )
    if first_turn[-1].reply.entry.calls:
        return Result(Status.FAIL, f"The model still called tools after {MAX_TOOL_ROUNDS} rounds.", TOOLS_FIX)
    answer = await conversation.send_prompt("Thank you. Repeat the order's number.")
    if any(workarounds.omits_reasoning for workarounds in probe.warnings.list_workarounds()):
        fix = 'Use a gateway that passes reasoning through unchanged, or set "reasoning_effort" to "none".'
        return Result(Status.FAIL, "The server refused the replayed reasoning, and answered only without it.", fix)
    if not (answer.text or answer.reply.entry.calls):
        return Result(Status.FAIL, "The second turn's reply was empty.", TEMPLATE_FIX)
    tool_round = " with a tool call" if len(first_turn) > 1 else ""
    return Result(Status.PASS, f"The model thought in a turn{tool_round}, and answered the next turn.")


def _build_tools(provider: Provider) -> list[ToolSpec]:
    schema = provider.get_schema_adapter()(TOOL_SCHEMA)
    return [ToolSpec(TOOL_NAME, "Find an order, with its tracking code.", schema)] if provider.uses_tools else []


def _generate_tracking_code() -> str:
    return f"ZX{secrets.randbelow(90_000) + 10_000}"


def _is_expected_call(call: ToolCall) -> bool:
    arguments = json.loads(call.arguments) if is_json_object(call.arguments) else {}
    return call.name == TOOL_NAME and arguments.get("number") in (ORDER_NUMBER, str(ORDER_NUMBER))


async def _run_tool_rounds(conversation: Conversation, first_call: ModelCall, tracking_code: str) -> list[ModelCall]:
    """Answer tool calls for up to `MAX_TOOL_ROUNDS`, and return the turn's model calls from `first_call` on."""
    calls, result = [first_call], json.dumps({"tracking_code": tracking_code})
    while (tool_calls := calls[-1].reply.entry.calls) and len(calls) <= MAX_TOOL_ROUNDS:
        results = [Entry.from_parts("tool", [ToolResult(tool_call.id, result)]) for tool_call in tool_calls]
        calls.append(await conversation.send_entries(results))
    return calls
