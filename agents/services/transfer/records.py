"""The records that every import source is converted to. The tagged records are also the lines of a Matrix export."""

from datetime import datetime
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, field

from conversation.details import Details
from conversation.models import Origin, Role
from conversation.text import KEY_LENGTH
from memory.models import URL_LENGTH, Author, Kind, Level, PlanStatus, State

VERSION = 2  # in version 1, a message's `details` has no `parts`
TITLE_LENGTH = 200

Key = Annotated[str, Meta(max_length=KEY_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+\Z")]
Label = Annotated[str, Meta(max_length=KEY_LENGTH)]
Digest = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Time = Annotated[datetime, Meta(tz=True)]


class Line(Struct, rename="camel", omit_defaults=True):
    """One line of an export. Its fields have the same names as the fields of the corresponding model."""


class Header(Line, tag="matrix"):
    """The first line of an export, with the format version."""

    version: int


class Footer(Line, tag="end"):
    """The last line of an export. `line_count` excludes the header and footer, and detects missing lines."""

    line_count: int = field(name="lines")


class SessionLine(Line, tag="session"):
    """A `Session` row. `parent` is the key of the parent session."""

    key: Key
    target_key: Key
    profile_key: Key
    origin: Origin
    created_at: Time
    last_active: Time
    title: Annotated[str, Meta(max_length=TITLE_LENGTH)] = ""
    uses_memory: bool = True
    forked_from: Label = ""
    parent: Key | None = None


class MessageLine(Line, tag="message"):
    """A `Message` row. `session` is the key of its session."""

    session: Key
    request_key: Key
    role: Role
    content: str
    created_at: Time
    details: Details | None = None


class StateLine(Line, tag="state"):
    """A `SessionState` row."""

    session: Key
    key: Key
    value: str


class MemoryLine(Line, tag="memory"):
    """A `Memory` row. `superseded_by` and `corrected_by` hold the `ref` of another line."""

    mount: Key
    instance: Key
    actor_class: Label
    profile_key: Key
    kind: Kind
    author: Author
    content: str
    digest: Digest
    created_at: Time
    edited_at: Time | None = None
    level: Level = Level.ACTOR
    state: State = State.CURRENT
    session: Key | None = None  # None after the session is deleted; `session_key` is kept
    session_key: Label = ""
    request_key: Label = ""
    sources: list[Digest] = []
    external_id: Label = ""
    source_url: Annotated[str, Meta(max_length=URL_LENGTH, pattern=r"^(\Z|(?i:https?)://)")] = ""
    ref: int | None = None  # set only if another line references this one
    superseded_by: int | None = None
    corrected_by: int | None = None


class PlanLine(Line, tag="plan"):
    """A `Plan` row."""

    mount: Key
    title: str
    steps: list[Any]
    status: PlanStatus
    created_at: Time
    updated_at: Time


class ActorStateLine(Line, tag="actorState"):
    """An `ActorState` row."""

    mount: Key
    state: dict[str, Any]
    session: Key | None = None


AnyLine = Header | Footer | SessionLine | MessageLine | StateLine | MemoryLine | PlanLine | ActorStateLine


class ChatSession(SessionLine):
    """A conversation from another product. Its key derives from the source id, so equal keys mean one conversation."""


class ChatMessage(MessageLine):
    """A message from another product."""

    episode_text: str = ""  # the text to store as an episode, if any


class Fact(Struct):
    """A memory from Mem0, CSV or JSON Lines. An empty `target` means the import's default target."""

    content: str
    target: str = ""
    level: str = Level.ACTOR
    created_at: datetime | None = None
    updated_at: datetime | None = None
    external_id: str = ""
    source_url: str = ""


class Skip(NamedTuple):
    """An item or message part that is not imported. The report groups these by `reason`."""

    reason: str
    detail: str = ""


Record = Line | Fact


class UnusableItem(Exception):
    """Raised with a reason and an optional detail to skip one item. A `MatrixError` rejects the whole file."""
