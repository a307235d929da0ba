"""The `token` management command."""

from argparse import ArgumentParser
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from django.db import transaction

from agents.core.conf import AgentSettings
from agents.management.errors import convert_to_command_error
from agents.management.users import add_tenant_argument, resolve_command_principal
from agents.policy import tokens
from conversation.principals import find_user_by_name


class Command(BaseCommand):
    help = "Print a new API token for a user."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="The user's name.")
        parser.add_argument("--create", action="store_true", help="Create the user, without a password, if need be.")
        parser.add_argument("--staff", action="store_true", help="Make the user an administrator.")
        add_tenant_argument(parser)

    @transaction.atomic
    def handle(self, *args: Any, **options: Any) -> None:
        if not AgentSettings.load().is_feature_enabled("tokens"):
            raise CommandError('API tokens are switched off. Add "tokens" to FEATURES in the MATRIX dict.')
        if not options["name"]:
            raise CommandError("Name a user.")
        if options["create"]:
            _create_user(options["name"])
        principal = resolve_command_principal(options["name"], options["tenant"])
        if options["staff"]:
            principal.user.is_staff = principal.user.is_superuser = True
            principal.user.save()
        with convert_to_command_error():
            self.stdout.write(tokens.issue_token(principal, "command line")[1])


def _create_user(name: str) -> None:
    if find_user_by_name(name) is None:
        model = get_user_model()
        user = model(**{model.USERNAME_FIELD: name})
        user.set_unusable_password()
        try:
            user.full_clean()
        except ValidationError as error:
            raise CommandError(f"That user cannot be created: {' '.join(error.messages)}") from None
        user.save()
