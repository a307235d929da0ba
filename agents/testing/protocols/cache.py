"""Simulated prompt caches. A cache is the set of digests of the prefixes written to it; nothing expires."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from agents.testing.protocols.base import TokenCounts, compute_digest
from conversation.text import BYTES_PER_TOKEN, estimate_tokens

MIN_CACHED_TOKENS = 1024
LOOKBACK_COUNT = 20  # blocks for Anthropic, message ends for OpenAI
MAX_BREAKPOINTS = 4
CHUNK_LENGTH = 128 * BYTES_PER_TOKEN  # the granularity of a common-prefix match


@dataclass(frozen=True)
class Segment:
    """A tool definition or a content block of a prompt, without its cache marker."""

    value: Any
    is_breakpoint: bool = False
    ends_message: bool = False

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else json.dumps(self.value, sort_keys=True)


def apply_anthropic_cache(cache: set[str], model: str, segments: list[Segment]) -> TokenCounts:
    """Write at each breakpoint, and read the longest entry within `LOOKBACK_COUNT` blocks of one."""
    writes = _find_breakpoints(segments)
    reads = [index - distance for index in writes for distance in range(min(LOOKBACK_COUNT, index + 1))]
    return _apply_cache(cache, model, segments, reads, writes)


def apply_breakpoint_cache(cache: set[str], model: str, segments: list[Segment], implicit: bool) -> TokenCounts:
    """Cache as GPT-5.6 and later do: write only at breakpoints, and read only an exact match.

    With `implicit`, the end of the input is a breakpoint, and earlier message ends are looked up too.
    """
    reads = _find_breakpoints(segments)
    writes = [*reads, len(segments) - 1] if implicit else reads
    if implicit:
        message_ends = [index for index, segment in enumerate(segments) if segment.ends_message]
        reads = reads + message_ends[:1] + message_ends[-LOOKBACK_COUNT - 1 :]
    return _apply_cache(cache, model, segments, reads, writes[-MAX_BREAKPOINTS:])


def apply_prefix_cache(cache: set[str], model: str, segments: list[Segment]) -> TokenCounts:
    """Read the longest prefix shared with any earlier prompt. Writes are free, so none is reported."""
    text = "".join(segment.text for segment in segments)
    chunks = [Segment(text[start : start + CHUNK_LENGTH]) for start in range(0, len(text), CHUNK_LENGTH)]
    indexes = range(len(chunks))
    return replace(_apply_cache(cache, model, chunks, indexes, indexes), cache_write=0)


def _find_breakpoints(segments: list[Segment]) -> list[int]:
    return [index for index, segment in enumerate(segments) if segment.is_breakpoint]


def _apply_cache(
    cache: set[str], model: str, segments: list[Segment], reads: Iterable[int], writes: Iterable[int]
) -> TokenCounts:
    """Look up the prefixes that end at the indexes `reads`, then store those that end at `writes`."""
    texts = [segment.text for segment in segments]
    digests = list(accumulate(texts, compute_digest, initial=model))[1:]
    token_counts = list(accumulate(map(estimate_tokens, texts)))
    read_count = max((token_counts[index] for index in reads if digests[index] in cache), default=0)
    stored = {digests[index]: token_counts[index] for index in writes if token_counts[index] >= MIN_CACHED_TOKENS}
    cache.update(stored)
    return TokenCounts(max(token_counts, default=0), read_count, max([read_count, *stored.values()]) - read_count)
