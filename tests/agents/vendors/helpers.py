"""Model names, a script and frame helpers for the vendor tests."""

from agents.testing.model import Call, Think

ASTRA, CLAUDE, DEEPSEEK = "openai:gpt-6.3-astra", "anthropic:claude-sonnet-5-6", "openai:deepseek-flash"
GEMINI, MISTRAL = "openai:gemini-3.1-flash-lite", "openai:magistral-medium-latest"
PROTOCOL_MODELS = [ASTRA, CLAUDE, DEEPSEEK]
VENDOR_MODELS = [*PROTOCOL_MODELS, GEMINI, MISTRAL, "openai:gpt-4.1-mini", "anthropic:claude-haiku-4-5"]


def find_order(model_input):
    """Return a scripted reply: reasoning and a tool call, then reasoning and the answer."""
    if not model_input.tools:
        return "They asked about orders."
    if model_input.entries[-1].role == "tool":
        return [Think("It has a status."), "It has shipped."]
    return [Think("I need the order."), "Let me see. ", Think("Number 7."), Call("shop__find", {"number": 7})]


def get_notices(turn):
    """Return the names of the notices in `turn`."""
    return [frame.data["notice"] for frame in turn.frames if (frame.kind, frame.phase) == ("system", "output")]


def get_outputs(turn):
    """Return the data of each model output frame in `turn`."""
    return [frame.data for frame in turn.frames if (frame.kind, frame.phase) == ("llm", "output")]
