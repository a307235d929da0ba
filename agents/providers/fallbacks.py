"""Which model of a chain is tried next. One that is down is skipped for a while, in this process."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from weakref import WeakKeyDictionary

from agents.providers.base import ModelInput, Provider, ProviderError, Reply

FIRST_SKIP_SECONDS = 30
MAX_SKIP_SECONDS = 300

OUTAGE_CODES = frozenset(
    {
        "model_unreachable",
        "model_unavailable",
        "model_rate_limited",
        "model_quota",
        "model_timeout",
        "model_interrupted",
    }
)
# A primary model reports these, since a fallback would hide the operator's mistake.
SETUP_CODES = frozenset({"model_misconfigured", "model_download_failed", "model_auth", "model_not_found"})

logger = logging.getLogger(__name__)


@dataclass
class _Outage:
    skip_seconds: float
    retry_at: float


_outages: WeakKeyDictionary[Provider, _Outage] = WeakKeyDictionary()


def is_outage(error: ProviderError) -> bool:
    """Return whether `error` is a fault of the server, and not a refusal of this request."""
    return error.code in OUTAGE_CODES or (error.code == "model_error" and not error.server_status)


def select_provider(chain: Sequence[Provider]) -> Provider:
    """Return the provider that a call would try first."""
    return next((provider for provider in chain if not _is_skipped(provider)), chain[0])


def _is_skipped(provider: Provider) -> bool:
    return provider in _outages and monotonic() < _outages[provider].retry_at


class Failover:
    """One model call's way through a chain of a primary provider and its fallbacks."""

    def __init__(self, chain: Sequence[Provider]) -> None:
        self._chain = chain
        self._errors: dict[Provider, ProviderError] = {}
        self._skip_seconds: float = FIRST_SKIP_SECONDS  # if the provider being tried fails

    def __iter__(self) -> Iterator[Provider]:
        """Yield the providers to try. Those that are down come last, so that a call always tries one."""
        for provider in sorted(self._chain, key=_is_skipped):
            outage = _outages.get(provider)
            self._skip_seconds = min(2 * outage.skip_seconds, MAX_SKIP_SECONDS) if outage else FIRST_SKIP_SECONDS
            if outage:  # this call probes it, while the others keep skipping it
                outage.retry_at = max(outage.retry_at, monotonic() + FIRST_SKIP_SECONDS)
            yield provider

    def record_success(self, provider: Provider) -> None:
        """End the outage of `provider`, if it had one."""
        if _outages.pop(provider, None):
            logger.info("%s answers again.", provider.name)

    def record_failure(self, provider: Provider, error: ProviderError) -> None:
        """Note that `provider` is down, or raise `error` if no other provider should be tried."""
        is_broken_fallback = provider is not self._chain[0] and error.code in SETUP_CODES
        if len(self._chain) == 1 or not (is_outage(error) or is_broken_fallback):
            raise error
        self._errors[provider] = error
        if error.code == "model_error":  # it may concern this one request, so other users keep the model
            return
        seconds = self._skip_seconds
        _outages[provider] = _Outage(seconds, monotonic() + seconds)
        logger.warning("%s failed with %s, and is skipped for %d seconds.", provider.name, error.code, seconds)

    @property
    def primary_error(self) -> ProviderError:
        """What to raise when every provider has failed."""
        return self._errors[self._chain[0]]


async def complete_with_fallbacks(chain: Sequence[Provider], model_input: ModelInput) -> Reply:
    """Return the reply of the first provider in `chain` that is up."""
    failover = Failover(chain)
    for provider in failover:
        try:
            reply = await provider.complete(model_input)
        except ProviderError as error:
            failover.record_failure(provider, error)
        else:
            failover.record_success(provider)
            return reply
    raise failover.primary_error
