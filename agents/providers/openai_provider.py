"""`openai:` models: OpenAI's own over the Responses API, and other servers over Chat Completions."""

import logging
import re
from typing import Any
from urllib.parse import urlsplit

from agents.providers.base import ModelInput, ProviderError
from agents.providers.conf import ProviderSettings
from agents.providers.endpoints import OPENAI_URL, PLACEHOLDER_KEY, Endpoint, resolve_endpoint
from agents.providers.families import get_vendor_id
from agents.providers.protocols.chat import ChatProtocol
from agents.providers.protocols.responses import ResponsesProtocol
from agents.providers.remote import Client, OpenStream, RemoteProvider

OLLAMA_CONTEXT_TOKENS = 4096  # past its window, Ollama drops messages and says nothing
MISSING_ROUTE_STATUSES = (404, 405, 501)
# A `body` option with one of these was written for Chat Completions. The Responses API refuses them.
CHAT_ONLY_FIELDS = frozenset(
    {"audio", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens", "modalities", "n"}
    | {"prediction", "presence_penalty", "reasoning_effort", "response_format", "seed", "stop", "verbosity"}
    | {"web_search_options"}
)

_OLLAMA_HOST = re.compile(r":11434$|^ollama(:\d+)?$")
_OPENAI_HOST = re.compile(r"\.(openai|azure)\.com$")
_CHAT_ONLY_MODEL = re.compile(r"-search-(api|preview)|-audio")

logger = logging.getLogger(__name__)


class OpenAIProvider(RemoteProvider):
    """Provider for `openai:` model names, on OpenAI's or a compatible server."""

    sdk_name = "openai"

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        super().__init__(name, settings)
        self.endpoint = self.resolve_endpoint()
        host = urlsplit(self.endpoint.base_url).netloc
        if _OLLAMA_HOST.search(host):
            self.default_context_tokens, self.is_local = OLLAMA_CONTEXT_TOKENS, True
        self._chat_protocol = ChatProtocol(self, is_openai_host=bool(_OPENAI_HOST.search(host)))
        self.protocol = ResponsesProtocol(self) if self._uses_responses() else self._chat_protocol

    def resolve_endpoint(self) -> Endpoint:
        """Return the server that this model's requests go to."""
        return resolve_endpoint(self.options, "OPENAI", OPENAI_URL, "API_KEY")

    def _uses_responses(self) -> bool:
        if self.options.api:
            return self.options.api == "responses"
        if self.is_local or _CHAT_ONLY_MODEL.search(self.model) or CHAT_ONLY_FIELDS & self.options.body.keys():
            return False
        return self.endpoint.base_url == OPENAI_URL or get_vendor_id(self.model) == "openai"

    def create_client(self, **options: Any) -> Client:
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.endpoint.base_url, api_key=self.endpoint.api_key or PLACEHOLDER_KEY, **options)

    async def open_stream(self, client: Client, model_input: ModelInput) -> OpenStream:
        """Send the request. A proxy that turns out to have no Responses route gets Chat Completions from then on."""
        protocol = self.protocol
        try:
            return await self.send_request(client, protocol, model_input)
        except ProviderError as error:
            is_settled = protocol is self._chat_protocol or self.options.api or self.endpoint.base_url == OPENAI_URL
            if is_settled or error.server_status not in MISSING_ROUTE_STATUSES:
                raise
        opened = await self.send_request(client, self._chat_protocol, model_input)
        logger.warning('The server of %s has no Responses API. Its "api" option is taken to be "chat".', self.name)
        self.protocol = self._chat_protocol
        return opened
