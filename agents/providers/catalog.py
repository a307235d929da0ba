"""Prices and context windows from the data that the genai-prices package bundles. It makes no network call."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agents.providers.pricing import TokenCounts

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


@dataclass(frozen=True)
class CatalogEntry:
    """A model's prices and context window in the catalog."""

    vendor: Provider
    model: ModelInfo

    @property
    def context_tokens(self) -> int | None:
        """The size of the context window, if the catalog has it."""
        return self.model.context_window

    def calculate_cost(self, counts: TokenCounts) -> float:
        """Return the cost of `counts` in US dollars, at the price tier that their input falls in."""
        from genai_prices import Usage

        usage = Usage(
            input_tokens=counts.input,
            output_tokens=counts.output,
            cache_read_tokens=counts.cache_read,
            cache_write_tokens=counts.cache_write,
        )
        return float(self.model.calc_price(usage, self.vendor).total_price)


def find_catalog_entry(model: str, *, base_url: str = "", vendor_id: str = "") -> CatalogEntry | None:
    """Look `model` up under the vendor that serves `base_url`, then under `vendor_id`."""
    if not (vendor_id or base_url.startswith("https://")):
        return None  # a self-hosted model, which spares the process the 13 MB of data
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        price = calc_price(Usage(), model, provider_api_url=base_url)
        return CatalogEntry(price.provider, price.model)
    with suppress(LookupError):
        price = calc_price(Usage(), model.rpartition("/")[2], provider_id=vendor_id)
        return CatalogEntry(price.provider, price.model)
    return None
