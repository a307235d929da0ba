"""The `check_model` management command."""

import asyncio
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from agents.management.model_check.probe import Probe
from agents.management.model_check.report import Report
from agents.management.model_check.results import Status
from agents.management.model_check.runner import CHECKS, run_check
from agents.management.terminal.screen import Screen, sanitize_text
from agents.providers import get_provider
from agents.providers.base import Provider
from conversation.errors import MatrixError

TIMEOUT_SECONDS, LOCAL_TIMEOUT_SECONDS = 90, 600


class Command(BaseCommand):
    help = "Send test requests to a model, and print what passes and a fix for each failure. Nothing is stored."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", nargs="?", default="", help="The model. The default is MATRIX_MODEL.")
        parser.add_argument(
            "--timeout",
            type=float,
            metavar="SECONDS",
            help=f"For each check. The default is {TIMEOUT_SECONDS}, or {LOCAL_TIMEOUT_SECONDS} for a local model.",
        )

    def handle(self, *args: Any, name: str, timeout: float | None, **options: Any) -> None:
        if timeout is not None and not timeout > 0:
            raise CommandError(f"--timeout must be positive, not {timeout:g}.")
        report = Report(Screen(self.stdout, use_color=self.stdout.isatty() and not options["no_color"]))
        try:
            provider = get_provider(name)
            report.print_configuration(provider)
            provider.prepare()  # a download does not count against a check's timeout
            default_timeout = LOCAL_TIMEOUT_SECONDS if provider.is_local else TIMEOUT_SECONDS
            asyncio.run(_run_checks(provider, report, timeout or default_timeout))
        except MatrixError as error:
            raise CommandError(sanitize_text(error.message)) from error  # it may quote the server
        if failure_count := report.status_counts[Status.FAIL]:
            raise CommandError(f"{provider.name} failed {failure_count} of {len(CHECKS)} checks.")


async def _run_checks(provider: Provider, report: Report, timeout_seconds: float) -> None:
    probe = Probe(provider)
    try:
        for check in CHECKS:
            result = await run_check(check, probe, timeout_seconds)
            report.print_result(check.name, result, (record.getMessage() for record in probe.warnings.records))
    finally:
        await provider.close()
    report.print_totals(probe)
