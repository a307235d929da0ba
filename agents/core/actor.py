"""The base class of actors, and the context of a call. They share a module because each refers to the other."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from agents.core.declarations import Budget, Profile, Regime, Restrictions, Skill, Trigger
from agents.core.ops import Op
from agents.core.prompts import Prompt, PromptResult
from conversation.frames import ActivityFrame
from conversation.models import Origin, Principal, Request, Session
from conversation.tracing import generate_id
from memory.scopes import Scope

if TYPE_CHECKING:
    from django.contrib.auth.models import _User as User  # django-stubs makes this the project's user model
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True, slots=True)
class ApprovalState:
    """Whether a call has been approved, directly or through the op that made it."""

    is_granted: bool = False  # a person approved this call
    permission: str = ""  # the permission that they needed for it
    is_inherited: bool = False  # an approved op's own code made this call


@dataclass(frozen=True, slots=True)
class PromptOptions:
    """Options that an interface sets on the turn that its call starts. A payload cannot set them."""

    instructions: str = ""  # from the caller, such as an OpenAI client's system message
    learns: bool = True  # False for a prompt that is already stored in memory
    replaces: str = ""  # the id of the request that this one replaces, whose prompt is then not recalled
    on_admitted: Callable[[Request], None] | None = None  # receives the new request, so an inbox can follow it


@dataclass(frozen=True, slots=True)
class Context:
    """The caller, turn and restrictions of one call. An op receives it as `ctx`."""

    principal: Principal
    origin: str = Origin.PERSON
    trace_id: str = field(default_factory=generate_id)
    span_id: str = ""
    # The same for every attempt at one call, for services that deduplicate.
    idempotency_key: str = field(default_factory=generate_id)

    # The turn that the call belongs to, if any.
    session: Session | None = None
    request: Request | None = None
    profile: Profile | None = None
    page_context: Mapping[str, Any] | None = None
    time_zone: str = ""  # the user's, as an IANA name; empty for the site's
    restrictions: Restrictions = Restrictions()

    caller: type[BaseActor] | None = None
    by_model: bool = False  # the model chose this call, as a tool or in the REPL
    depth: int = 0  # the number of enclosing op calls
    approval: ApprovalState = ApprovalState()
    prompt_options: PromptOptions = PromptOptions()

    @property
    def user(self) -> User:
        """The Django user of `principal`."""
        return self.principal.user

    @property
    def tenant(self) -> str:
        """The tenant of `principal`."""
        return self.principal.tenant

    @property
    def session_id(self) -> str | None:
        """The session's public id, or None outside a turn."""
        return self.session.key if self.session else None


# The context of the op that is running, read by `send_to`, `emit`, `records` and `agents.client`.
current_context: ContextVar[Context] = ContextVar("matrix_context")


@dataclass(frozen=True, slots=True)
class Forwarded:
    """A prompt as the trampoline passes it to the router, with `request_id` and `trace_id` set."""

    actor: type[BaseActor]
    snapshot: dict[str, Any]
    prompt: Prompt


class BaseActor:
    """The fields and hooks of an actor. The layers below `agents.actors` depend only on this class."""

    mount: ClassVar[str] = ""
    purpose: ClassVar[str] = ""
    permission: ClassVar[str | None] = None
    examples: ClassVar[Sequence[StrOrPromise]] = ()

    promptable: ClassVar[bool] = False
    system_prompt: ClassVar[str] = ""
    profiles: ClassVar[Sequence[str | Profile]] = ("default", "explain", "monitor", "propose", "edit")
    memory_scope: ClassVar[Scope | None] = None
    instance_id: ClassVar[str] = ""
    regime: ClassVar[Regime] = "focused"
    uses: ClassVar[Sequence[str]] = ()
    skills: ClassVar[Sequence[Skill]] = ()
    repl: ClassVar[bool] = True
    budget: ClassVar[Budget] = Budget()

    emits: ClassVar[Sequence[str]] = ()
    prompt_triggers: ClassVar[Sequence[Trigger]] = ()

    state_scope: ClassVar[Literal["principal", "session"]] = "principal"
    persist_state: ClassVar[bool] = False

    is_prompt_router: ClassVar[bool] = False
    provides: ClassVar[Sequence[str]] = ()

    # These two are not inherited.
    is_built_in: ClassVar[bool] = False  # its ops document their arguments in camelCase, and system checks skip it
    is_replaceable: ClassVar[bool] = False  # any other actor may register at its mount

    ops: ClassVar[dict[str, Op]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.is_built_in = vars(cls).get("is_built_in", False)
        cls.is_replaceable = vars(cls).get("is_replaceable", False)

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self.state: dict[str, Any] = {}

    @classmethod
    def get_class_name(cls) -> str:
        """Return `module.qualname`, which is stored in `Memory.actor_class`."""
        return f"{cls.__module__}.{cls.__qualname__}"

    @classmethod
    async def load_ops(cls) -> None:
        """Update `ops` from an external source. It is awaited at start-up and before each call, so keep it fast."""

    def snapshot_state(self) -> dict[str, Any]:
        """Return the state that the model receives when a session starts."""
        return self.state

    def on_activity(self, frame: ActivityFrame) -> Any:
        """Receive, in order, each frame of the prompts that name this mount in `activityTo`. May be async."""

    async def on_prompt(self, ctx: Context, forwarded: Forwarded) -> PromptResult:
        """Handle a prompt. It is called only on a prompt router."""
        raise NotImplementedError
