"""The payload and result of `$prompt`, and the options that its request stores for the turn."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict, Unpack

import msgspec
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from agents.core.declarations import Restrictions
from agents.core.time_zones import TimeZoneName
from conversation.errors import ErrorSchema, Invalid, TooLarge, describe_unknown_field
from conversation.models import Request
from conversation.text import Key, Text

MAX_PROMPT_CHARACTERS = 200_000


def _validate_prompt_text(prompt: str) -> str:
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise TooLarge(f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters. This one has {len(prompt):,}.")
    if not prompt.strip():
        raise ValueError("the prompt is empty")
    return prompt


PromptText = Annotated[Text, AfterValidator(_validate_prompt_text)]


class Prompt(BaseModel):
    """The payload of `$prompt`."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, extra="forbid")

    prompt: PromptText
    target: Key | None = None
    session_id: Key | None = None
    new_session: StrictBool = False
    profile_key: Key | None = None
    request_id: Key | None = None
    trace_id: Key | None = None
    activity_to: Annotated[list[Key], Field(max_length=16)] | None = None
    blocking: StrictBool = False
    memory: StrictBool | None = None
    page_context: Annotated[str, Field(max_length=16_000)] | None = None
    time_zone: TimeZoneName | None = None
    # An actor that forwards an envelope may include this. It is never read: the principal is always the caller's.
    principal_id: SkipJsonSchema[Any] = None


class PromptFields(TypedDict, total=False):
    """The fields of `$prompt` as keyword arguments."""

    session_id: str | None
    new_session: bool
    profile_key: str | None
    request_id: str | None
    trace_id: str | None
    activity_to: Sequence[str] | None
    blocking: bool
    memory: bool | None
    page_context: str | None
    time_zone: str | None


class PromptResult(TypedDict):
    """The result of `$prompt`. For a blocking prompt it also reports how the turn ended."""

    ok: bool
    accepted: bool
    requestId: str
    sessionId: str
    traceId: str
    phase: NotRequired[str]
    text: NotRequired[str]
    approvalIds: NotRequired[list[str]]
    error: NotRequired[ErrorSchema]


def build_prompt_payload(text: str, **fields: Unpack[PromptFields]) -> dict[str, Any]:
    """Return a `$prompt` payload in the wire's camelCase. Raises Invalid for a keyword that is not a field."""
    if unknown_names := fields.keys() - PromptFields.__optional_keys__:
        raise Invalid(describe_unknown_field(min(unknown_names), PromptFields.__annotations__))
    return {"prompt": text, **{to_camel(name): value for name, value in fields.items()}}


class Options(msgspec.Struct, omit_defaults=True):
    """A turn's options. They are stored in `Request.options`, because any process may run the turn."""

    restrictions: Restrictions = Restrictions()
    page_context: dict[str, Any] | None = None
    instructions: str = ""
    learns: bool = True
    replaces: str = ""
    note: str = ""  # the turn's first input, when it has no prompt
    approval_id: int | None = None  # an approved call, which the turn runs first
    time_zone: str = ""

    @classmethod
    def from_request(cls, request: Request) -> Options:
        """Load the options stored on `request`."""
        return msgspec.convert(request.options, cls)

    def to_dict(self) -> dict[str, Any]:
        """Return the value to store in `Request.options`."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields
