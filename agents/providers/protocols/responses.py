"""Build requests for OpenAI's Responses API. Nothing is stored at OpenAI, so reasoning items are replayed."""

from collections.abc import Collection, Iterator

from agents.providers.base import ModelInput, ToolSpec
from agents.providers.families import get_gpt_version, is_openai_reasoner
from agents.providers.history import find_turn_start, normalize_history
from agents.providers.protocols.base import JsonObject, WireProtocol
from agents.providers.protocols.responses_stream import REASONING_FIELDS, ResponsesAccumulator
from conversation.entries import Entry, Reasoning, Text, ToolCall, ToolResult

# From this version on, a cached prefix matches only at a breakpoint. The implicit one is at the end of the input,
# after the per-turn sections, where no later turn would match it.
BREAKPOINT_VERSION = (5, 6)
MAX_BREAKPOINTS = 64  # OpenAI writes the latest three, and matches against the latest 80
CACHING, SUMMARIES = "prompt_cache", "summar"


class ResponsesProtocol(WireProtocol):
    """Builds Responses API requests."""

    path = "/responses"
    optional_features = (CACHING, SUMMARIES)  # OpenAI refuses reasoning summaries to an unverified organisation

    def build_request(
        self, model_input: ModelInput, disabled_features: Collection[str]
    ) -> tuple[JsonObject, ResponsesAccumulator]:
        provider = self.provider
        body: JsonObject = {
            "model": provider.model,
            "stream": True,
            "store": False,
            "max_output_tokens": model_input.max_tokens or provider.output_tokens,
            **self._build_reasoning_fields(disabled_features),
        }
        has_breakpoints = CACHING not in disabled_features and get_gpt_version(provider.model) >= BREAKPOINT_VERSION
        if model_input.cache_key and CACHING not in disabled_features:
            body["prompt_cache_key"] = model_input.cache_key
        elif has_breakpoints:
            body["prompt_cache_options"] = {"mode": "explicit"}  # with no breakpoint, nothing is written
        if model_input.tools:
            body["tools"] = [_encode_tool(tool) for tool in model_input.tools]
        body["input"] = list(self._encode_input(model_input, has_breakpoints and bool(model_input.cache_key)))
        return body, ResponsesAccumulator(provider.name, model_input)

    def _build_reasoning_fields(self, disabled_features: Collection[str]) -> JsonObject:
        effort = self.provider.options.reasoning_effort
        reasoning: JsonObject = {"effort": effort} if effort else {}
        if effort == "none" or not (effort or is_openai_reasoner(self.provider.model)):
            return {"reasoning": reasoning} if reasoning else {}
        if SUMMARIES not in disabled_features:
            reasoning["summary"] = "auto"
        return {"reasoning": reasoning, "include": ["reasoning.encrypted_content"]}

    def _encode_input(self, model_input: ModelInput, has_breakpoints: bool) -> Iterator[Entry | JsonObject]:
        entries = normalize_history(model_input)
        history = entries[: find_turn_start(entries)] if has_breakpoints else []
        # An assistant's message takes no breakpoint, so each earlier prompt has one.
        marked = set([index for index, entry in enumerate(history) if entry.role == "user"][-MAX_BREAKPOINTS:])
        if model_input.system:  # not as `instructions`, which GPT-6.2 and later leave outside the cached prefix
            system = Entry("system", model_input.system)
            yield _encode_with_breakpoint(system) if has_breakpoints else system
        for index, entry in enumerate(entries):
            if index in marked:
                yield _encode_with_breakpoint(entry)
            elif entry.structured_parts:
                yield from self._encode_parts(entry)
            else:
                yield entry  # an entry of plain text encodes as an input message does

    def _encode_parts(self, entry: Entry) -> Iterator[JsonObject]:
        """Yield the entry's items. One that follows reasoning keeps its id, which is refused without that reasoning."""
        pending_reasoning: list[JsonObject] = []  # refused unless an item follows it
        keeps_ids = False
        for part in entry.parts:
            fields = part.get_provider_fields(self.provider.name)
            if not isinstance(part, Reasoning):
                yield from pending_reasoning
                pending_reasoning.clear()
                yield _encode_item(entry.role, part, fields.get("id") if keeps_ids else None, fields.get("phase"))
            elif fields.get("encrypted_content") or fields.get("content"):
                item = {name: fields[name] for name in REASONING_FIELDS if name in fields}
                pending_reasoning.append({"type": "reasoning", "summary": [], **item})
                keeps_ids = True


def _encode_item(role: str, part: Text | ToolCall | ToolResult, item_id: str | None, phase: str | None) -> JsonObject:
    item: JsonObject
    match part:
        case ToolResult():
            item = {"type": "function_call_output", "call_id": part.call_id, "output": part.text}
        case ToolCall():
            item = {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
        case Text() if item_id:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            item = {"type": "message", "role": role, "status": "completed", "content": content}
        case Text():
            item = {"role": role, "content": part.text}
    return item | {name: value for name, value in (("id", item_id), ("phase", phase)) if value}


def _encode_with_breakpoint(entry: Entry) -> JsonObject:
    block = {"type": "input_text", "text": entry.content, "prompt_cache_breakpoint": {"mode": "explicit"}}
    return {"role": entry.role, "content": [block]}


def _encode_tool(tool: ToolSpec) -> JsonObject:
    # Without `strict`, the API would make every optional parameter required.
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **function, "strict": False}
