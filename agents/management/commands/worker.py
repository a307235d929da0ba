"""The `worker` management command."""

from typing import Any

import uvloop
from django.core.management.base import BaseCommand

from agents.core.threads import exit_if_sync_calls_remain
from agents.management.errors import convert_to_command_error
from agents.web.serving import process


class Command(BaseCommand):
    help = "Run turns and jobs, without listening on a port."

    def handle(self, *args: Any, **options: Any) -> None:
        with convert_to_command_error():
            process.prepare_process()
        uvloop.run(process.run_until_signalled(on_started=self.print_startup_message, on_stopping=lambda: None))
        exit_if_sync_calls_remain()

    def print_startup_message(self) -> None:
        self.stdout.write("Matrix worker is running.")
        self.stdout.flush()
