"""The `chat` management command."""

import asyncio
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from agents.core.default_actor import list_promptable_mounts
from agents.core.registry import registry
from agents.management.errors import convert_to_command_error
from agents.management.terminal.chat import Chat
from agents.management.terminal.keyboard import Keyboard
from agents.management.terminal.screen import Screen
from agents.management.users import add_user_arguments, resolve_command_principal
from agents.policy import access
from agents.policy.profiles import get_profile
from agents.web.serving import process
from conversation import mailbox, sessions


class Command(BaseCommand):
    help = "Chat in the terminal. It resumes your latest session, which the browser shares."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("mount", nargs="?", help="The actor. The default is assistant, or the first promptable.")
        parser.add_argument("--profile", help="One of the actor's profiles.")
        session_group = parser.add_mutually_exclusive_group()
        session_group.add_argument("--new", action="store_true", help="Start a new session.")
        session_group.add_argument("--session", metavar="ID", help="Open this session.")
        add_user_arguments(parser)

    def handle(self, *args: Any, mount: str | None, profile: str | None, session: str | None, **options: Any) -> None:
        principal = resolve_command_principal(options["user"], options["tenant"])
        screen = Screen(self.stdout, use_color=self.stdout.isatty() and not options["no_color"])
        with convert_to_command_error():
            selected_session = sessions.get_session(principal, session) if session else None
            actor = access.get_permitted_actor(
                principal, selected_session.target_key if selected_session else mount or _get_default_mount()
            )
            get_profile(actor, profile)
            if not mailbox.has_live_server():
                process.prepare_process()
        chat = Chat(principal, actor.mount, profile, screen, Keyboard())
        chat.open_session(None if options["new"] else selected_session or next(iter(chat.list_recent_sessions()), None))
        asyncio.run(chat.run())


def _get_default_mount() -> str:
    mounts = list_promptable_mounts(registry)
    if not mounts:
        raise CommandError("No actor is promptable, so name one: chat MOUNT")
    return mounts[0]
