"""Check what costs and budgets depend on: reported usage, prices and the prompt cache."""

import secrets

from agents.management.model_check.conversation import Conversation
from agents.management.model_check.probe import Probe
from agents.management.model_check.results import Result, Status
from agents.providers.base import Provider
from agents.providers.conf import MILLION
from agents.providers.configured import ConfiguredProvider
from agents.providers.pricing import TokenCounts
from conversation.entries import Entry

HISTORY_TOKENS = 8000  # estimated; some hosted models cache no prefix under 4,096 real tokens
LOCAL_HISTORY_TOKENS = 800  # a local server has no minimum, and reads a prompt slowly
MIN_CACHED_SHARE = 0.5
MAX_CACHE_READS = 2  # a hosted cache is best-effort, so one miss is not a failure
SAMPLE_TOKENS = 1000  # within every model's first price tier


def describe_prices(provider: Provider) -> str:
    """Return the input and output prices of `provider`, or an empty string if they are unknown."""
    samples = TokenCounts(uncached=SAMPLE_TOKENS), TokenCounts(output=SAMPLE_TOKENS)
    input_price, output_price = (provider.prices.calculate_cost(sample) * MILLION / SAMPLE_TOKENS for sample in samples)
    has_source = isinstance(provider, ConfiguredProvider) and (provider.options.prices or provider.catalog_entry)
    if not (input_price or output_price or has_source):
        return ""
    return f"${input_price:g} input, ${output_price:g} output per million tokens"


async def check_usage(probe: Probe) -> Result:
    """Check that the server reported token counts for each of the earlier checks' replies."""
    if not probe.calls:
        return Result(Status.SKIP, "No earlier check got a reply.")
    if estimated_count := sum(call.reply.is_usage_estimated for call in probe.calls):
        observation = f"{estimated_count} of {len(probe.calls)} replies had no token counts, so budgets use estimates."
        fix = "Upgrade or configure the server or gateway to send usage in streams (stream_options.include_usage)."
        return Result(Status.FAIL, observation, fix)
    return Result(Status.PASS, f"All {len(probe.calls)} replies had token counts.")


async def check_prices(probe: Probe) -> Result:
    """Check that the model has prices, without which a cost budget never applies."""
    if prices := describe_prices(probe.provider):
        return Result(Status.PASS, f"{prices}.")
    if probe.provider.is_local:
        return Result(Status.SKIP, "A local model has no prices.")
    fix = (
        'Set "prices" in MATRIX_MODEL_OPTIONS, in US dollars per million tokens: {"input": 3, "output": 15},'
        " or zeros for a free model. For a new hosted model, upgrading genai-prices may be enough."
    )
    return Result(Status.FAIL, "No prices are known, so costs are 0 and cost budgets never apply.", fix)


async def check_caching(probe: Probe) -> Result:
    """Check that a later turn reads a long history from the cache, although the per-turn section has changed."""
    provider = probe.provider
    history_tokens = min(LOCAL_HISTORY_TOKENS if provider.is_local else HISTORY_TOKENS, provider.context_tokens // 2)
    conversation = Conversation(probe, _build_history(history_tokens))
    if (await conversation.send_prompt("Say OK.")).reply.is_usage_estimated:
        return Result(Status.SKIP, "The server reports no token counts, so cache reads cannot be observed.")
    for turn_number in range(2, MAX_CACHE_READS + 2):
        usage = (await conversation.send_prompt("Say OK again.")).reply.usage
        share = usage.cached_tokens / usage.input_tokens
        observation = f"Turn {turn_number} read {share:.0%} of its {usage.input_tokens:,} input tokens from the cache."
        if share >= MIN_CACHED_SHARE:
            return Result(Status.PASS, observation)
    if provider.is_local and not probe.usage.cached_tokens:
        return Result(Status.SKIP, "The local server reports no cached tokens, so cache reads cannot be observed.")
    fix = (
        "Use a model with prompt caching, and a gateway that forwards cache markers and keeps to one upstream."
        " vLLM reports cache reads only with --enable-prompt-tokens-details."
    )
    return Result(Status.FAIL, observation, fix)


def _build_history(min_tokens: int) -> list[Entry]:
    """Return a history of `min_tokens` or slightly more. It starts with a nonce, so no earlier run has cached it."""
    entries = [Entry("user", f"This is stock list {secrets.token_hex(4)}."), Entry("assistant", "OK.")]
    while sum(entry.tokens for entry in entries) < min_tokens:
        shelves = range(2 * len(entries), 2 * len(entries) + 4)
        lines = (f"Shelf {shelf} holds {shelf * 7 % 90 + 10} boxes of copper wire." for shelf in shelves)
        entries += [Entry("user", " ".join(lines)), Entry("assistant", "OK.")]
    return entries
