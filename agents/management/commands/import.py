"""The `import` management command."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand
from tqdm import tqdm

from agents.management.errors import convert_to_command_error
from agents.management.users import add_tenant_argument, resolve_command_principal
from agents.services.transfer.destination import ImportDestination
from agents.services.transfer.importer import ImportJob
from agents.services.transfer.report import Report


class Command(BaseCommand):
    help = "Import a ChatGPT, Claude, Mem0 or Matrix export, or memories as CSV or JSON Lines."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="The file, zipped or not.")
        parser.add_argument("--user", metavar="NAME", required=True, help="Who gets the data.")
        add_tenant_argument(parser)
        parser.add_argument("--target", metavar="MOUNT", default="", help="The actor. The default is the assistant.")
        parser.add_argument("--source-user", metavar="ID", default="", help="Take only memories with this user_id.")

    def handle(self, *args: Any, **options: Any) -> None:
        path, principal = options["file"], resolve_command_principal(options["user"], options["tenant"])
        with convert_to_command_error(OSError):
            destination = ImportDestination(principal, options["target"], by_operator=True)
            with path.open("rb") as file:
                job = ImportJob(file, path.name, destination, options["source_user"])
                _run_with_progress(job)
        self.stdout.write(_format_summary(job.report))


def _run_with_progress(job: ImportJob) -> None:
    phase = ""
    with tqdm(unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for step in job.run_steps():
            if step.phase != phase:
                bar.reset(step.total)
                bar.set_description(phase := step.phase)
            bar.update(step.done - bar.n)


def _format_summary(report: Report) -> str:
    lines = ["Added: " + ", ".join(f"{kind} {count:,}" for kind, count in report.added.items()) + "."]
    if report.updated:
        lines.append(f"Updated: memories {report.updated:,}.")
    for reason, count in report.skipped.most_common():
        first = f" (first: {location})" if (location := report.first_locations[reason]) else ""
        lines.append(f"Skipped {count:,}: {reason}{first}")
    return "\n".join(lines)
