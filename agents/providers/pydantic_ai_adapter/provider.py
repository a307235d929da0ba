"""`pydantic-ai:<vendor>:<name>` models, for the vendors whose protocols Matrix does not implement."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from agents.providers.base import ModelInput, StreamEvent
from agents.providers.catalog import CatalogEntry, find_catalog_entry
from agents.providers.conf import ProviderSettings
from agents.providers.configured import ConfiguredProvider
from agents.providers.errors import Misconfigured
from agents.providers.families import get_vendor_id
from agents.providers.loop_clients import LoopClients
from agents.providers.pydantic_ai_adapter.vendors import VendorFactory, find_vendor_factory

if TYPE_CHECKING:
    from agents.providers.pydantic_ai_adapter.client import ModelClient

logger = logging.getLogger(__name__)


class PydanticAIProvider(ConfiguredProvider):
    """Provider for `pydantic-ai:` model names."""

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        super().__init__(name, settings)
        self.vendor, _, model = self.name.partition(":")[2].partition(":")
        if not (self.vendor and model):
            raise Misconfigured(f"{name!r} lacks a vendor or a model. Use pydantic-ai:<vendor>:<name>.")
        self.model = self.options.body.get("model") or model
        self._clients: LoopClients[ModelClient] = LoopClients()

    def find_catalog_entry(self) -> CatalogEntry | None:
        vendor_id = self.vendor.removeprefix("gateway/").removesuffix("-responses")
        if self.options.base_url and vendor_id.startswith("openai"):
            vendor_id = ""  # the prefix names only the protocol
        return find_catalog_entry(self.model, base_url=self.options.base_url or "", vendor_id=vendor_id) or (
            find_catalog_entry(self.model, vendor_id=get_vendor_id(self.model))
        )

    def find_vendor_factory(self) -> VendorFactory:
        """Import the vendor's packages and return its constructor, or raise Misconfigured. No client is created."""
        return find_vendor_factory(self.name, self.vendor, self.options)

    def prepare(self) -> None:
        self._create_client()  # validates the options and credentials; an unused client holds no connection

    def _create_client(self) -> ModelClient:
        factory = self.find_vendor_factory()
        from agents.providers.pydantic_ai_adapter.client import ModelClient

        logger.debug("%s has a window of %d tokens.", self.name, self.context_tokens)  # this loads the catalog
        return ModelClient(self, self.vendor, factory)

    async def get_client(self) -> ModelClient:
        """Return the running loop's client, which is created on first use."""
        if client := self._clients.get_client():
            return client
        new_client = await asyncio.to_thread(self._create_client)  # imports and credential lookups block
        if client := self._clients.get_client():  # a concurrent call finished first
            await new_client.close()
            return client
        return await self._clients.add_client(new_client)

    async def close(self) -> None:
        await self._clients.close_client()

    async def stream(self, model_input: ModelInput) -> AsyncGenerator[StreamEvent]:
        client = await self.get_client()
        async with aclosing(client.stream(model_input)) as events:
            async for event in events:
                yield event
