"""From token counts to a cost, and to what the prompt cache saved."""

from dataclasses import dataclass
from typing import Protocol

from conversation.entries import Usage


@dataclass(slots=True)
class TokenCounts:
    """The tokens of one model call, by how they are billed. No token is in two counts."""

    uncached: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def from_totals(cls, input_tokens: int, output_tokens: int, cache_read: int, cache_write: int) -> TokenCounts:
        """Split `input_tokens`, which includes both cache counts."""
        cache_read = max(min(cache_read, input_tokens), 0)
        cache_write = max(min(cache_write, input_tokens - cache_read), 0)
        return cls(input_tokens - cache_read - cache_write, output_tokens, cache_read, cache_write)

    @property
    def input(self) -> int:
        """The number of input tokens, cached or not."""
        return self.uncached + self.cache_read + self.cache_write


class PriceList(Protocol):
    """A source of one model's prices."""

    def calculate_cost(self, counts: TokenCounts) -> float:
        """Return the cost of `counts` in US dollars."""


def calculate_usage(prices: PriceList, counts: TokenCounts) -> Usage:
    """Return `counts` with their cost, and the difference to the cost without a cache."""
    cost = prices.calculate_cost(counts)
    if counts.uncached == counts.input:
        return Usage(counts.input, counts.output, cost)
    saving = prices.calculate_cost(TokenCounts(counts.input, counts.output)) - cost
    return Usage(counts.input, counts.output, cost, counts.cache_read, saving)
