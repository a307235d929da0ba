"""The `serve` management command."""

from argparse import ArgumentParser
from typing import Any

from channels.routing import get_default_application
from django.core.management.base import BaseCommand
from django.db import connections

from agents.core.threads import exit_if_sync_calls_remain
from agents.management.errors import convert_to_command_error
from agents.web.serving import listening, process
from agents.web.serving.listener import get_listener_url, open_listener


class Command(BaseCommand):
    help = "Serve the site under daphne, and run turns and jobs in the same process."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="The address to listen on (127.0.0.1).")
        parser.add_argument("--port", type=int, default=8000, help="The port (8000). 0 picks a free one.")
        parser.add_argument("--access-log", action="store_true", help="Log a line for each request.")

    def handle(self, *args: Any, host: str, port: int, access_log: bool, **options: Any) -> None:
        with convert_to_command_error():
            listener = open_listener(host, port)
            process.prepare_process()
        from agents.web.serving.server import Server  # Slow to import, and it installs Twisted's reactor.

        url = get_listener_url(listener)
        notes = [note for _, note in listening.send(sender=type(self), url=url, host=host) if note]
        server = Server(get_default_application(), listener, access_log=access_log)
        connections.close_all()
        server.serve(on_started=lambda: self.print_startup_message(f"Matrix is running at {url}/", *notes))
        exit_if_sync_calls_remain()

    def print_startup_message(self, *lines: str) -> None:
        self.stdout.write("\n".join(lines))
        self.stdout.flush()
