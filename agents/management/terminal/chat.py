"""The conversation: read a line, send it, show the frames, and ask about what waits for approval."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agents.core.actor import Context, PromptOptions
from agents.core.registry import ROUTER
from agents.core.threads import spawn_task
from agents.dispatch import approvals
from agents.dispatch.dispatcher import dispatch_op, to_public_error
from agents.management.running import ensure_turn_runner
from agents.management.terminal.keyboard import Keyboard, handle_interrupt
from agents.management.terminal.screen import Screen, format_json
from agents.policy import access
from agents.services import controls
from agents.services.streaming import follow_request
from conversation import sessions, turns
from conversation.db.connections import run_in_db
from conversation.errors import Conflict, Invalid
from conversation.models import Origin, Principal, Request, Session

HISTORY_TURN_COUNT = 3
MAX_LISTED_SESSIONS = 20
VERDICTS = {"y": True, "yes": True, "n": False, "no": False}
HELP = """\
/new        Start a new session
/sessions   List your latest sessions
/open N     Open one, by its number in that list or its id
/continue   Go on with a reply that was cut off
/approvals  Decide the calls that wait for you
/quit       Leave, as Ctrl-D does. Ctrl-C stops a reply."""


@dataclass
class Chat:
    """The state and input loop of one terminal chat."""

    principal: Principal
    target: str
    profile: str | None
    screen: Screen
    keyboard: Keyboard
    session_key: str | None = None
    _prompted_approval_ids: set[str] = field(default_factory=set)

    async def run(self) -> None:
        """Handle input lines until /quit or the end of input."""
        async with ensure_turn_runner():
            with suppress(EOFError):
                while (line := await self.keyboard.read_line("> ")) not in ("/quit", "/exit"):
                    try:
                        await self._handle_line(line)
                    except EOFError:
                        raise
                    except Exception as error:
                        self.screen.print_error(to_public_error(error).message)

    async def _handle_line(self, line: str) -> None:
        match line.split():
            case []:
                pass
            case ["/new"]:
                self.open_session(None)
            case ["/sessions"]:
                for number, session in enumerate(await run_in_db(self.list_recent_sessions), 1):
                    self.screen.print_line(
                        f"{number:3}  {session.last_active:%Y-%m-%d}  {session.title or session.key}"
                    )
            case ["/open", name]:
                await run_in_db(lambda: self.open_session(self._find_session(name)))
            case ["/continue"]:
                await self._run_op_and_print(ROUTER, "$resume", requestId=await run_in_db(self._get_last_request_key))
                await self._prompt_for_approvals(current_session_only=True)
            case ["/approvals"]:
                self._prompted_approval_ids.clear()
                await self._prompt_for_approvals(current_session_only=False)
                if not self._prompted_approval_ids:
                    self.screen.print_note("Nothing waits for approval.")
            case [word] if word.startswith("/") and word[1:].isalpha():
                self.screen.print_note(HELP)
            case _:
                session_arguments = {"sessionId": self.session_key} if self.session_key else {"newSession": True}
                profile = None if self.session_key else self.profile
                await self._run_op_and_print(
                    self.target, "$prompt", prompt=line, profileKey=profile, **session_arguments
                )
                await self._prompt_for_approvals(current_session_only=True)

    def list_recent_sessions(self) -> list[Session]:
        """Return the user's latest sessions with the current actor and profile."""
        queryset = sessions.list_recent_sessions(
            self.principal, target_key=self.target, profile_key=self.profile, origin=Origin.PERSON
        )
        return list(queryset[:MAX_LISTED_SESSIONS])

    def open_session(self, session: Session | None) -> None:
        """Switch to `session`, or to a new one if it is None, and print its latest turns."""
        self.session_key = session.key if session else None
        if session:
            self.target = session.target_key
        if not self.keyboard.is_interactive:
            return
        title = (session.title or session.key) if session else "a new session"
        self.screen.print_note(f"{self.target}: {title}. /help lists the commands.\n")
        for turn in reversed(turns.get_turn_page(session, None, HISTORY_TURN_COUNT)["items"]) if session else ():
            if turn["prompt"]:
                self.screen.print_note(f"> {turn['prompt']}")
            self.screen.print_line(f"{turn['text']}\n")

    def _find_session(self, name: str) -> Session:
        numbered = {str(number): session for number, session in enumerate(self.list_recent_sessions(), 1)}
        return numbered.get(name) or sessions.get_session(self.principal, name)

    def _get_last_request_key(self) -> str:
        if last := self.principal.requests.filter(session__key=self.session_key).order_by("id").last():
            return last.key
        raise Conflict("This session has no reply to go on with.")

    async def _run_op_and_print(self, target: str, op: str, **payload: Any) -> None:
        admitted_requests: list[Request] = []  # empty when the request is somebody else's
        result = await dispatch_op(
            Context(self.principal, prompt_options=PromptOptions(on_admitted=admitted_requests.append)),
            target,
            op,
            payload,
        )
        if op == "$prompt":
            self.session_key = result["sessionId"]
        for request in admitted_requests:
            await self._stream_reply(request)

    async def _stream_reply(self, request: Request) -> None:
        async def print_frames() -> None:
            async for frame in follow_request(request):
                self.screen.print_frame(frame)

        print_task = spawn_task(print_frames())
        cancel_tasks: list[asyncio.Task[None]] = []

        def cancel_reply() -> None:
            if cancel_tasks:  # the first Ctrl-C had no effect, so the server may be gone
                print_task.cancel()
            cancel_tasks.append(spawn_task(controls.cancel_request(self.principal, request.key)))

        with handle_interrupt(cancel_reply):
            await asyncio.wait([print_task])
        if print_task.cancelled():
            raise Invalid("Left without waiting for the reply's end.")
        print_task.result()

    async def _prompt_for_approvals(self, *, current_session_only: bool) -> None:
        """Ask once about each call that waits, including those that a decision leads to."""
        while approval := await run_in_db(self._find_next_approval, current_session_only):
            self._prompted_approval_ids.add(approval["approvalId"])
            self.screen.print_line(f"{approval['requestedBy']}'s call waits for approval: {approval['summary']}")
            self.screen.print_line(f"  {approval['target']} {approval['op']} {format_json(approval['arguments'])}")
            if not approval["canDecide"]:
                self.screen.print_note("Someone else must decide it.\n")
            elif not self.keyboard.is_interactive:
                self.screen.print_note("Decide it at a terminal or in the browser.\n")
            elif (reply := (await self.keyboard.read_line("Approve? [y]es, [n]o or later: ")).lower()) in VERDICTS:
                await self._run_op_and_print(
                    ROUTER, "$approve", approvalId=approval["approvalId"], approved=VERDICTS[reply]
                )
            else:
                self.screen.print_note("It waits. /approvals asks again.\n")

    def _find_next_approval(self, current_session_only: bool) -> approvals.ApprovalSchema | None:
        approvals.close_stale_approvals(self.principal.approvals.all())
        queryset = (
            approvals.get_visible_approvals(self.principal)
            .filter(status=approvals.PENDING)
            .exclude(key__in=self._prompted_approval_ids)
        )
        if current_session_only:
            queryset = queryset.filter(principal=self.principal, request__session__key=self.session_key)
        oldest = queryset.last()
        return (
            approvals.to_dict(self.principal, oldest, access.build_permission_checker(self.principal))
            if oldest
            else None
        )
