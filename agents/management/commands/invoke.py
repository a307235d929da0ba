"""The `invoke` management command."""

import asyncio
import json
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from agents.core.actor import Context
from agents.core.payloads import parse_object
from agents.dispatch.dispatcher import invoke_op, to_public_error
from agents.management.running import ensure_turn_runner
from agents.management.users import add_user_arguments, resolve_command_principal


class Command(BaseCommand):
    help = "Send an op to an actor, and print its result as JSON. $prompt waits for the reply unless told not to."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("mount", help="The actor, such as assistant.")
        parser.add_argument("op", help="The op, such as '$prompt'. Quote it, or the shell takes the $.")
        parser.add_argument("json", nargs="?", default="{}", help="The payload.")
        add_user_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        ctx = Context(resolve_command_principal(options["user"], options["tenant"]))
        try:
            result = asyncio.run(_invoke_with_runner(ctx, options["mount"], options["op"], options["json"]))
        except Exception as error:
            public_error = to_public_error(error)
            raise CommandError(f"{public_error.message} ({public_error.code})") from None
        self.stdout.write(json.dumps(result, indent=2, ensure_ascii=False))
        if options["op"] == "$prompt" and "error" in result:
            raise CommandError("{message} ({code})".format(**result["error"]))


async def _invoke_with_runner(ctx: Context, mount: str, op: str, document: str) -> Any:
    payload = parse_object(document, "The payload must be a JSON object.")
    if op == "$prompt":
        payload.setdefault("blocking", True)
    async with ensure_turn_runner():
        return (await invoke_op(ctx, mount, op, payload))["result"]
