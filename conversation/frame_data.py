"""The type of `ActivityFrame.data` for each kind and phase.

These structs define the wire format and the stored format. A field that is `UNSET` is absent from the JSON.
Stored frames are never migrated, so a new field needs a default.
"""

from typing import Any, ClassVar, Literal, Self, get_args

import msgspec
from msgspec import UNSET, UnsetType

from conversation.entries import Usage

Kind = Literal["prompt", "llm", "tool", "system"]
Phase = Literal[
    "accepted",
    "started",
    "thinking",
    "token",
    "tool-start",
    "tool-result",
    "output",
    "done",
    "error",
    "cancelled",
]


class _WireStruct(msgspec.Struct, rename="camel", frozen=True):
    pass


class FrameUsage(_WireStruct, frozen=True):
    """Token counts, and their cost in US dollars. The cache fields are present only if the prompt cache was used."""

    input_tokens: int
    output_tokens: int
    cost: float
    cached_tokens: int | UnsetType = UNSET
    cache_saving: float | UnsetType = UNSET

    @classmethod
    def from_usage(cls, usage: Usage) -> Self:
        """Return `usage` in the form that frames carry."""
        if usage.cached_tokens or usage.cache_saving:
            return cls(usage.input_tokens, usage.output_tokens, usage.cost, usage.cached_tokens, usage.cache_saving)
        return cls(usage.input_tokens, usage.output_tokens, usage.cost)

    def to_usage(self) -> Usage:
        """Return the `Usage`, with 0 for absent cache fields."""
        return Usage(self.input_tokens, self.output_tokens, self.cost, self.cached_tokens or 0, self.cache_saving or 0)


class ContextRecord(_WireStruct, frozen=True):
    """References to the input of a model call, from which the admin rebuilds that input."""

    states: list[str]  # the keys of the session states that hold the prompt sections
    after: int  # the transcript position that the history begins after
    messages: int  # the number of messages sent
    late: bool  # whether the per-turn sections follow the history
    time: str | UnsetType = UNSET  # absent from frames stored before the prompt had a time section


class RecalledMemory(_WireStruct, frozen=True):
    """A memory that was recalled for the turn, with its search score."""

    id: int
    score: float


class ErrorDetail(_WireStruct, frozen=True):
    """The code and message of an error."""

    code: str
    message: str


class FrameData(_WireStruct, frozen=True):
    """Base class of the data of every frame except `token` and `thinking`, whose data is a string."""

    kind: ClassVar[Kind]
    phase: ClassVar[Phase]

    def to_dict(self) -> dict[str, Any]:
        """Return the plain JSON value that `ActivityFrame.data` holds."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


class AcceptedData(FrameData, frozen=True):
    """The request was stored. `prompt` is empty if it continues the reply of another request."""

    kind, phase = "prompt", "accepted"
    prompt: str
    target: str
    profile_key: str
    origin: str


class StartedData(FrameData, frozen=True):
    """The turn started. `model` is the first model that will be tried."""

    kind, phase = "prompt", "started"
    model: str
    memories: list[RecalledMemory]


class ModelOutputData(FrameData, frozen=True):
    """A model call completed. `model` is the model that answered."""

    kind, phase = "llm", "output"
    text: str
    call_ids: list[str]
    model: str
    usage: FrameUsage
    truncated: bool
    context: ContextRecord


class ToolStartData(FrameData, frozen=True):
    """A tool call started. `arguments` is an object, or the model's raw string if the call was rejected."""

    kind, phase = "tool", "tool-start"
    call_id: str
    arguments: Any


class ToolResultData(FrameData, frozen=True):
    """A tool call ended with exactly one of `result` (which may be null), `error` and `approvalId`."""

    kind, phase = "tool", "tool-result"
    call_id: str
    ok: bool
    result: Any | UnsetType = UNSET
    error: ErrorDetail | UnsetType = UNSET
    approval_id: str | UnsetType = UNSET


class Notice(FrameData, frozen=True, tag_field="notice"):
    """Base class of the events that a turn reports while it runs. The frame's `summary` describes the event."""

    kind, phase = "system", "output"


class HistoryTrimmedNotice(Notice, frozen=True, tag="history_trimmed"):
    """Older messages were omitted from the model's input."""

    summarized: bool


class ContextRetryNotice(Notice, frozen=True, tag="context_retry"):
    """The provider refused the input, and a shorter one is sent."""


class ModelFallbackNotice(Notice, frozen=True, tag="model_fallback"):
    """The call of the model `failed` ended in the error `code`, and `model` continues the reply."""

    model: str
    failed: str
    code: str


class TextRetractedNotice(Notice, frozen=True, tag="text_retracted"):
    """The last `characters` code points of the streamed text were reasoning, and are removed from the reply."""

    characters: int


class TerminalData(FrameData, frozen=True, kw_only=True):
    """Base class of the data of a request's last frame. `context` is present if a model call was in progress."""

    context: ContextRecord | UnsetType = UNSET
    text: str
    usage: FrameUsage


class DoneData(TerminalData, frozen=True):
    """The turn completed. `text` is its tokens joined, without retracted text."""

    kind, phase = "prompt", "done"


class CancelledData(TerminalData, frozen=True):
    """The request was cancelled. `text` is the partial reply."""

    kind, phase = "system", "cancelled"


class ErrorData(TerminalData, frozen=True, kw_only=True):
    """The turn failed. `text` is the partial reply."""

    kind, phase = "system", "error"
    code: str
    message: str


AnyNotice = HistoryTrimmedNotice | ContextRetryNotice | ModelFallbackNotice | TextRetractedNotice

# Each value is a type that `msgspec.convert` and `msgspec.json.schema` accept.
DATA_TYPES: dict[tuple[Kind, Phase], Any] = {
    ("prompt", "accepted"): AcceptedData,
    ("prompt", "started"): StartedData,
    ("llm", "thinking"): str,
    ("llm", "token"): str,
    ("llm", "output"): ModelOutputData,
    ("tool", "tool-start"): ToolStartData,
    ("tool", "tool-result"): ToolResultData,
    ("system", "output"): AnyNotice,
    ("prompt", "done"): DoneData,
    ("system", "cancelled"): CancelledData,
    ("system", "error"): ErrorData,
}
_NOTICE_TAGS = frozenset(notice_type.__struct_config__.tag for notice_type in get_args(AnyNotice))


def decode_data(kind: Kind, phase: Phase, data: Any) -> FrameData | str:
    """Convert the plain JSON `data` of a frame to the type for `kind` and `phase`.

    An unknown notice becomes a bare `Notice`, because a newer version may write one during a rolling upgrade.
    """
    data_type = DATA_TYPES[kind, phase]
    if data_type is AnyNotice and data["notice"] not in _NOTICE_TAGS:
        return Notice()
    decoded: FrameData | str = msgspec.convert(data, data_type)
    return decoded
