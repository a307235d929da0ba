"""The `erase` management command."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import transaction

from agents.core.conf import AgentSettings
from agents.retention import erase
from conversation.principals import find_user_by_name


class Command(BaseCommand):
    help = "Erase all that Matrix holds of a user. The standalone site deletes their account too."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The user's name.")
        parser.add_argument("--yes", action="store_true", help="Do not ask first.")

    def handle(self, *args: Any, name: str, yes: bool, **options: Any) -> None:
        user = find_user_by_name(name)
        if user is None:
            raise CommandError(f"There is no user {name!r}.")
        if not yes and not _confirm_erasure(name):
            raise CommandError("Nothing was erased. Type the name, or add --yes.")
        with transaction.atomic():
            erase(user)
            if AgentSettings.load().standalone:
                user.delete()
        self.stdout.write(f"Erased {name}.")


def _confirm_erasure(name: str) -> bool:
    try:
        return input(f"This cannot be undone. Type {name} to erase them: ") == name
    except EOFError:
        return False
