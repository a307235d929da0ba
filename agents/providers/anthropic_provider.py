"""`anthropic:` models, over the Messages API."""

from typing import Any

from agents.providers.base import SchemaAdapter
from agents.providers.conf import ProviderSettings
from agents.providers.endpoints import ANTHROPIC_URL, PLACEHOLDER_KEY, resolve_endpoint
from agents.providers.protocols.messages import MessagesProtocol
from agents.providers.remote import Client, RemoteProvider
from agents.providers.tool_schemas import adapt_schema_for_anthropic


class AnthropicProvider(RemoteProvider):
    """Provider for `anthropic:` model names."""

    sdk_name = "anthropic"
    default_context_tokens = 200_000

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        super().__init__(name, settings)
        self.endpoint = resolve_endpoint(self.options, "ANTHROPIC", ANTHROPIC_URL, "API_KEY", "AUTH_TOKEN")
        self.protocol = MessagesProtocol(self)

    def get_schema_adapter(self) -> SchemaAdapter:
        return adapt_schema_for_anthropic

    def create_client(self, **options: Any) -> Client:
        from anthropic import AsyncAnthropic

        # The SDK sends an API key and an auth token in the same header.
        api_key = self.endpoint.api_key or PLACEHOLDER_KEY
        return AsyncAnthropic(base_url=self.endpoint.base_url, api_key=api_key, **options)
