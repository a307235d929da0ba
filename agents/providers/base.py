"""The interface that every provider implements, with its input and event types."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from agents.providers.conf import Prices
from agents.providers.pricing import PriceList
from agents.providers.tool_schemas import adapt_schema
from conversation.entries import Entry, Usage
from conversation.errors import MatrixError

MAX_TOOLS = 128  # in one request: the limit of Chat Completions, and the lowest of any protocol


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool's definition in a model request."""

    name: str  # letters, digits, `_` and `-`; at most 64
    description: str
    parameters: dict[str, Any]  # JSON Schema


@dataclass(frozen=True, slots=True)
class ModelInput:
    """A provider-neutral model request."""

    system: str
    entries: Sequence[Entry]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    # Shared by requests that extend one conversation. Without it, nothing is marked for caching, which costs extra.
    cache_key: str = ""


@dataclass(frozen=True, slots=True)
class Delta:
    """Cleaned text that has just arrived."""

    text: str
    thinking: bool = False


@dataclass(frozen=True, slots=True)
class Retraction:
    """The text of this stream's deltas so far was reasoning, and is not part of the reply."""

    text: str


@dataclass(frozen=True, slots=True)
class Reply:
    """The last event of a stream that finished properly."""

    entry: Entry  # its content is the joined deltas, without the thinking
    usage: Usage  # estimated when the provider reports none
    truncated: bool = False  # the model ran into its output limit
    is_usage_estimated: bool = False


type StreamEvent = Delta | Retraction | Reply
type SchemaAdapter = Callable[[dict[str, Any]], dict[str, Any]]


class ProviderError(MatrixError):
    """A model call failed."""

    code = "model_error"
    status = 502
    server_status = 0  # the HTTP status from the model's server; 0 if there was none
    server_message = ""  # its error's type, parameter and text, for matching only: it may hold a key


class ContextOverflow(ProviderError):
    """The input does not fit the model's context window."""

    code = "context_overflow"


class Provider(ABC):
    """Streams replies from one model, and describes its limits and prices."""

    name: str  # as in MATRIX_MODEL
    context_tokens: int  # the window, which the input and the reply share
    output_tokens: int = 1024  # the most that one reply may take
    prices: PriceList = Prices()
    fallbacks: Sequence[str] = ()  # model names
    uses_tools: bool = True
    is_starter: bool = False  # too small for tools, fact extraction or summaries
    is_local: bool = False  # slow to read a prompt, so the per-turn sections go last

    @abstractmethod
    def stream(self, model_input: ModelInput) -> AsyncGenerator[StreamEvent]:
        """Yield deltas and then one Reply, or raise ProviderError."""

    async def complete(self, model_input: ModelInput) -> Reply:
        """Read a stream to its end, and return its Reply."""
        replies = [event async for event in self.stream(model_input) if isinstance(event, Reply)]
        return replies[-1]

    def get_schema_adapter(self) -> SchemaAdapter:
        """Return the function that makes a tool's JSON Schema acceptable to this model's server."""
        return adapt_schema

    def prepare(self) -> None:  # noqa: B027
        """Do the slow, blocking part of starting up, so that the first turn need not."""

    async def close(self) -> None:  # noqa: B027
        """Release connections and processes. A later stream opens them again."""
