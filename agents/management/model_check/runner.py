"""The list of checks, and how one is run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agents.management.model_check.background_checks import check_extraction, check_summary
from agents.management.model_check.cost_checks import check_caching, check_prices, check_usage
from agents.management.model_check.probe import Probe
from agents.management.model_check.results import Result, Status
from agents.management.model_check.turn_checks import check_streaming, check_thinking, check_tool_round
from agents.providers.base import ProviderError
from agents.providers.fallbacks import SETUP_CODES

# Before any reply, one of these means that every later check would fail in the same way.
FATAL_CODES = SETUP_CODES | {"model_unreachable", "model_quota", "model_timeout"}
REQUEST_FIX = (
    'Compare the error with the "api", "reasoning_effort", "tools" and "body" options in MATRIX_MODEL_OPTIONS.'
)


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Probe], Awaitable[Result]]


CHECKS = [
    Check("streaming", check_streaming),
    Check("tool round", check_tool_round),
    Check("thinking", check_thinking),
    Check("usage", check_usage),
    Check("prices", check_prices),
    Check("caching", check_caching),
    Check("extraction", check_extraction),
    Check("summary", check_summary),
]


async def run_check(check: Check, probe: Probe, timeout_seconds: float) -> Result:
    """Run `check` within `timeout_seconds`. Raise ProviderError if the model cannot be used at all."""
    try:
        with probe.warnings.capture_warnings():
            return await _run_with_timeout(check, probe, timeout_seconds)
    except ProviderError as error:
        if error.code in FATAL_CODES and not probe.calls:
            raise
        return _convert_error(error)


async def _run_with_timeout(check: Check, probe: Probe, timeout_seconds: float) -> Result:
    try:
        async with asyncio.timeout(timeout_seconds):
            return await check.run(probe)
    except TimeoutError:
        raise ProviderError(
            f"The {check.name} check did not finish in {timeout_seconds:g} seconds."
            ' Raise --timeout, or lower "reasoning_effort" in MATRIX_MODEL_OPTIONS.',
            code="model_timeout",
        ) from None


def _convert_error(error: ProviderError) -> Result:
    """Return `error` as a failure. A provider's message is a problem, then any advice, then any server's text."""
    message, separator, server_text = error.message.partition(" It said: ")
    problem, _, advice = message.partition(". ")
    return Result(Status.FAIL, f"{problem.removesuffix('.')}.{separator}{server_text}", advice or REQUEST_FIX)
