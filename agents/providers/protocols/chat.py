"""Build requests for OpenAI's Chat Completions, and for every server that speaks them."""

import hashlib
from collections.abc import Collection, Iterator

from agents.providers.base import ModelInput
from agents.providers.configured import ConfiguredProvider
from agents.providers.families import get_gpt_version, get_vendor_id, is_mistral, is_openai_reasoner
from agents.providers.history import find_turn_start, normalize_history
from agents.providers.protocols.base import JsonObject, WireProtocol
from agents.providers.protocols.chat_stream import ChatAccumulator, ChatDialect
from conversation.entries import Entry, Reasoning, ToolCall

# Gemini's documented signature for a call that it did not make.
FOREIGN_CALL_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
RESULTS_ACKNOWLEDGED = "(The results have arrived.)"

type Message = Entry | JsonObject  # an entry of plain text encodes as a message does


class ChatProtocol(WireProtocol):
    """Builds Chat Completions requests."""

    path = "/chat/completions"
    optional_features = ("stream_options", "cache_control", "reasoning_content")

    def __init__(self, provider: ConfiguredProvider, *, is_openai_host: bool) -> None:
        super().__init__(provider)
        model = provider.model
        # OpenAI's reasoning models refuse the old field, and Ollama reads no other.
        is_modern = is_openai_host or is_openai_reasoner(model) or get_gpt_version(model) >= (5, 0)
        self._limit_field = "max_completion_tokens" if is_modern else "max_tokens"
        self._vendor_id = get_vendor_id(model)
        self._is_mistral = is_mistral(model)
        self._is_deepseek = model.startswith("deepseek-") and not provider.is_local
        self._dialect = ChatDialect(replays_final_reasoning=not provider.is_local)

    def build_request(
        self, model_input: ModelInput, disabled_features: Collection[str]
    ) -> tuple[JsonObject, ChatAccumulator]:
        entries = normalize_history(model_input)
        turn_start = find_turn_start(entries)
        messages: list[Message] = [
            self._encode_entry(entry, bool(model_input.tools), is_current_turn=index > turn_start)
            if entry.structured_parts or self._is_deepseek
            else entry
            for index, entry in enumerate(entries)
        ]
        if "reasoning_content" in disabled_features:
            messages = [_remove_field(message, "reasoning_content") for message in messages]
        if self._vendor_id == "anthropic" and model_input.cache_key and "cache_control" not in disabled_features:
            _mark_for_caching(messages, turn_start - 1)  # through a gateway, Claude still caches only on request
            _mark_for_caching(messages, len(messages) - 1)
        if self._is_mistral:
            messages = list(_acknowledge_results(entries, messages))
        body = {
            "model": self.provider.model,
            "messages": [Entry("system", model_input.system), *messages] if model_input.system else messages,
            "stream": True,
            self._limit_field: model_input.max_tokens or self.provider.output_tokens,
        }
        if "stream_options" not in disabled_features:
            body["stream_options"] = {"include_usage": True}
        if effort := self.provider.options.reasoning_effort:
            body["reasoning_effort"] = effort
        if model_input.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in model_input.tools]
        return body, ChatAccumulator(self.provider.name, model_input, self._dialect)

    def _encode_entry(self, entry: Entry, has_tools: bool, *, is_current_turn: bool) -> JsonObject:
        message: JsonObject = {"role": entry.role, "content": entry.content}
        if result := entry.result:
            return message | {"tool_call_id": self._encode_id(result.call_id)}
        if calls := entry.calls:
            message["content"] = entry.content or None
            message["tool_calls"] = [self._encode_call(call) for call in calls]
            if self._vendor_id == "google":
                message["tool_calls"][0].setdefault("extra_content", FOREIGN_CALL_SIGNATURE)
        if has_tools and entry.role == "assistant":
            if self._is_deepseek:  # it wants the field even on another model's replies
                message["reasoning_content"] = ""
            for part in entry.structured_parts:
                if isinstance(part, Reasoning):
                    message |= self._encode_reasoning(part, entry.content, is_current_turn)
        return message

    def _encode_call(self, call: ToolCall) -> JsonObject:
        function = {"name": call.name, "arguments": call.arguments}
        encoded: JsonObject = {"id": self._encode_id(call.id), "type": "function", "function": function}
        if signature := call.get_provider_fields(self.provider.name).get("extra_content"):
            encoded["extra_content"] = signature
        return encoded

    def _encode_id(self, call_id: str) -> str:
        if self._is_mistral and not (len(call_id) == 9 and call_id.isalnum()):
            return hashlib.sha256(call_id.encode()).hexdigest()[:9]
        return call_id

    def _encode_reasoning(self, part: Reasoning, text: str, is_current_turn: bool) -> JsonObject:
        """Return the message fields that give reasoning back, in the field that it came in."""
        fields = part.get_provider_fields(self.provider.name)
        match fields.get("field"):
            case "reasoning_content":
                return {"reasoning_content": part.text}
            case "reasoning" if is_current_turn:
                return {"reasoning": part.text}
            case "reasoning_details" if is_current_turn:
                return {"reasoning_details": fields.get("details")}
            case "content" if is_current_turn:
                thinking = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
                return {"content": [thinking, {"type": "text", "text": text}] if text else [thinking]}
        return {}


def _remove_field(message: Message, name: str) -> Message:
    return message if isinstance(message, Entry) else {key: value for key, value in message.items() if key != name}


def _mark_for_caching(messages: list[Message], index: int) -> None:
    if index < 0:
        return
    message = messages[index]
    fields = {"role": message.role, "content": message.content} if isinstance(message, Entry) else message
    if isinstance(text := fields["content"], str) and text.strip():
        messages[index] = fields | {"content": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]}


def _acknowledge_results(entries: list[Entry], messages: list[Message]) -> Iterator[Message]:
    """Yield `messages`, with an assistant message wherever the user would directly follow a tool."""
    for index, message in enumerate(messages):
        if index and (entries[index - 1].role, entries[index].role) == ("tool", "user"):
            yield Entry("assistant", RESULTS_ACKNOWLEDGED)
        yield message
