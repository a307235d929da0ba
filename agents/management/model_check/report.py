"""Print the model's configuration, the table of results and the totals."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from agents.management.model_check.cost_checks import describe_prices
from agents.management.model_check.probe import Probe
from agents.management.model_check.results import Result, Status
from agents.management.terminal.screen import DIM, RED, Screen
from agents.providers.base import Provider
from agents.providers.configured import ConfiguredProvider
from agents.providers.remote import RemoteProvider

NAME_WIDTH, STATUS_WIDTH, MIN_TEXT_WIDTH = 14, 8, 40
COLORS = {Status.PASS: "", Status.FAIL: RED, Status.SKIP: DIM}
PROTOCOL_NAMES = {
    "/chat/completions": "OpenAI Chat Completions",
    "/responses": "OpenAI Responses",
    "/v1/messages": "Anthropic Messages",
}


class Report:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self.status_counts: Counter[Status] = Counter()

    def print_configuration(self, provider: Provider) -> None:
        """Print what Matrix assumes about `provider`."""
        for label, value in _describe_provider(provider):
            self._screen.print_line(f"{label:{NAME_WIDTH}}{value}")
        self._screen.print_line()

    def print_result(self, name: str, result: Result, warnings: Iterable[str]) -> None:
        """Print the row of the check `name`, with its fix and the `warnings` that it caused."""
        if not self.status_counts:
            self._print_row("Check", "Result", "Observed")
        self.status_counts[result.status] += 1
        self._print_row(name, result.status, result.observation, COLORS[result.status])
        if result.fix:
            self._print_row("", "", f"Fix: {result.fix}")
        for warning in dict.fromkeys(warnings):
            self._print_row("", "", f"Warning: {warning}", DIM)

    def print_totals(self, probe: Probe) -> None:
        """Print the number of checks by status, and the tokens and cost of the completed replies."""
        counts, usage = self.status_counts, probe.usage
        cost = f"${usage.cost:.4f}" if describe_prices(probe.provider) else "no known cost"
        estimated = " (estimated)" if any(call.reply.is_usage_estimated for call in probe.calls) else ""
        self._screen.print_line(
            f"\n{counts[Status.PASS]} passed, {counts[Status.FAIL]} failed, {counts[Status.SKIP]} skipped."
        )
        self._screen.print_line(
            f"Spent on {len(probe.calls)} replies{estimated}: {usage.input_tokens:,} input tokens"
            f" ({usage.cached_tokens:,} cached), {usage.output_tokens:,} output tokens, {cost}."
        )

    def _print_row(self, name: str, status: str, text: str, color: str = "") -> None:
        width = max(shutil.get_terminal_size((120, 24)).columns - NAME_WIDTH - STATUS_WIDTH, MIN_TEXT_WIDTH)
        for line in textwrap.wrap(text, width, break_on_hyphens=False):
            self._screen.print_line(f"{name:{NAME_WIDTH}}{status:{STATUS_WIDTH}}{line}", color)
            name = status = ""


def _describe_provider(provider: Provider) -> Iterator[tuple[str, str]]:
    yield "Model", provider.name
    if isinstance(provider, RemoteProvider):
        yield "Protocol", PROTOCOL_NAMES.get(provider.protocol.path, provider.protocol.path)
        host = _get_host(provider.endpoint.base_url)
        yield "Host", host or ("llama.cpp, in a child process" if provider.is_local else "invalid")
    elif isinstance(provider, ConfiguredProvider):
        yield "Protocol", f"selected by {provider.name.partition(':')[0]}"
        yield "Host", _get_host(provider.options.base_url or "") or "the vendor SDK's default"
    yield "Window", f"{provider.context_tokens:,} tokens"
    yield "Output limit", f"{provider.output_tokens:,} tokens"
    yield "Prices", describe_prices(provider) or ("none" if provider.is_local else "unknown")
    if provider.fallbacks:
        yield "Fallbacks", f"{', '.join(provider.fallbacks)} (not checked; run check_model with each name)"


def _get_host(url: str) -> str:
    """Return the host and port of `url`. Its user information, path and query may each hold a key."""
    return urlsplit(url).netloc.rpartition("@")[2]
