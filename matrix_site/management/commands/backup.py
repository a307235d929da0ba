"""The `backup` management command."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand
from django.template.defaultfilters import filesizeformat

from matrix_site.backups import create_backup


class Command(BaseCommand):
    help = "Save the whole database to a file. The site may be running."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")

    def handle(self, *args: Any, file: Path, overwrite: bool, **options: Any) -> None:
        create_backup(file, overwrite=overwrite)
        self.stdout.write(f"Saved {file} ({filesizeformat(file.stat().st_size)}).")
