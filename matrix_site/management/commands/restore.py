"""The `restore` management command."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from matrix_site.backups import restore_backup


class Command(BaseCommand):
    help = "Load a backup into the embedded database, or into the one that DATABASE_URL names."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--replace", action="store_true", help="Back up what is there, then replace it.")

    def handle(self, *args: Any, file: Path, replace: bool, **options: Any) -> None:
        previous = restore_backup(file, replace=replace)
        self.stdout.write(f"Restored {file}.")
        if previous:
            self.stdout.write(f"What the database held before is saved in {previous}")
