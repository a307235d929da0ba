"""Provider-neutral messages, shared by the turn loop, the providers and the transcript."""

from collections.abc import Iterable
from typing import Any, Self

import msgspec

from conversation.text import estimate_tokens

TOKENS_PER_MESSAGE = 4  # the role and separators that chat templates add


class ProviderData(msgspec.Struct, omit_defaults=True):
    """Fields of a part that only the model which wrote them can read, such as a signature."""

    model: str = ""
    fields: dict[str, Any] = {}
    prefix_digest: str = ""  # of the request, when the fields are valid only after that exact input


class _Part(msgspec.Struct, omit_defaults=True, kw_only=True):
    provider_data: ProviderData | None = msgspec.field(default=None, name="opaque")

    def get_provider_fields(self, model: str) -> dict[str, Any]:
        """Return the provider fields if `model` wrote this part, else an empty dict."""
        return self.provider_data.fields if self.provider_data and self.provider_data.model == model else {}


class Text(_Part, tag="text"):
    """Text that the user or the model wrote."""

    text: str = ""


class Reasoning(_Part, tag="reasoning"):
    """The model's reasoning, which is not part of the reply."""

    text: str = ""  # empty when the provider does not return it


class ToolCall(_Part, tag="call"):
    """The model's request to run a tool."""

    id: str
    name: str  # the provider-safe alias that the model used
    arguments: str  # JSON as the model wrote it, valid or not


class ToolResult(_Part, tag="result"):
    """The result of the tool call `call_id`."""

    call_id: str
    text: str = ""
    failed: bool = False


# A new kind of content is a new tagged struct in this union, and a case in each protocol's encoder.
type Part = Text | Reasoning | ToolCall | ToolResult


class Entry(msgspec.Struct, omit_defaults=True):
    """A message: a role and an ordered list of parts. `Entry(role, content)` is one of plain text."""

    role: str  # a conversation.models.Role
    content: str  # the text of its Text and ToolResult parts, joined
    # Empty for plain text, so that most entries of a long history are read and sent without conversion.
    structured_parts: tuple[Part, ...] = ()

    @classmethod
    def from_parts(cls, role: str, parts: Iterable[Part]) -> Self:
        """Build an entry from `parts`, in their order."""
        parts = tuple(parts)
        content = "".join(part.text for part in parts if isinstance(part, Text | ToolResult))
        is_plain = all(isinstance(part, Text) and not part.provider_data for part in parts)
        return cls(role, content, () if is_plain else parts)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.structured_parts or ((Text(self.content),) if self.content else ())

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.structured_parts if isinstance(part, ToolCall)]

    @property
    def result(self) -> ToolResult | None:
        return next((part for part in self.structured_parts if isinstance(part, ToolResult)), None)

    @property
    def tokens(self) -> int:
        """An estimate of what the entry adds to later requests."""
        return (
            TOKENS_PER_MESSAGE + estimate_tokens(self.content) + sum(map(_estimate_extra_tokens, self.structured_parts))
        )


def _estimate_extra_tokens(part: Part) -> int:
    """Estimate a part's size beyond the entry's `content`. Signatures and encrypted data are not billed by size."""
    if isinstance(part, ToolCall):
        return TOKENS_PER_MESSAGE + estimate_tokens(part.id + part.name + part.arguments)
    if isinstance(part, Reasoning) and not (part.provider_data and part.provider_data.prefix_digest):
        return estimate_tokens(part.text)  # reasoning that is bound to a prefix is not sent in later turns
    return 0


class Usage(msgspec.Struct, rename="camel", frozen=True):
    """Token counts and their cost in US dollars."""

    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    cost: float = 0
    cached_tokens: int = 0  # input tokens that the provider read from its prompt cache
    cache_saving: float = 0  # the cost without a cache, less `cost`; negative when writes outweigh reads

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.cached_tokens + other.cached_tokens,
            self.cache_saving + other.cache_saving,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens
