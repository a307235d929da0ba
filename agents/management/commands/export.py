"""The `export` management command."""

import os
import sys
from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.core.management import BaseCommand

from agents.management.errors import convert_to_command_error
from agents.management.users import add_tenant_argument, resolve_command_principal
from agents.services.transfer.exporter import write_export


class Command(BaseCommand):
    help = "Write a user's sessions, memories and plans as JSON Lines, which `import` reads back."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--user", metavar="NAME", required=True, help="Whose data.")
        add_tenant_argument(parser)
        parser.add_argument("-o", "--output", metavar="FILE", help="Write here instead of to standard output.")

    def handle(self, *args: Any, **options: Any) -> None:
        principal = resolve_command_principal(options["user"], options["tenant"])
        with convert_to_command_error(OSError):
            if options["output"]:
                with open(options["output"], "wb", opener=partial(os.open, mode=0o600)) as output_file:
                    write_export(principal, output_file)
            else:
                write_export(principal, sys.stdout.buffer)
