"""The interface between a provider and an API's request and stream formats."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from agents.providers.accumulator import StreamAccumulator
from agents.providers.base import ModelInput
from agents.providers.configured import ConfiguredProvider

type JsonObject = dict[str, Any]


class WireProtocol(ABC):
    """Builds one API's requests, and the accumulators that read their responses."""

    path: str
    # Parts of a request that a server may refuse and that a reply does not need, each as a refusal names it.
    optional_features: tuple[str, ...] = ()

    def __init__(self, provider: ConfiguredProvider) -> None:
        self.provider = provider

    @abstractmethod
    def build_request(
        self, model_input: ModelInput, disabled_features: Collection[str]
    ) -> tuple[JsonObject, StreamAccumulator]:
        """Return the body of a streaming request, and the accumulator that reads its response."""
