"""The provider for `local` model names."""

import asyncio
import secrets
import threading
from dataclasses import replace

from agents.providers.conf import ProviderSettings
from agents.providers.endpoints import Endpoint
from agents.providers.local.defaults import get_model_defaults
from agents.providers.local.process import LlamaProcess
from agents.providers.local.weights import fetch_weights
from agents.providers.openai_provider import OpenAIProvider
from agents.providers.remote import Client


class LocalProvider(OpenAIProvider):
    """Runs a GGUF model in a llama.cpp child process, and calls it over Chat Completions."""

    is_local = True
    trusts_proxies = False
    default_silence_seconds = 600  # a processor can take minutes to read a long prompt

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        self.is_starter = name == "local"
        self.default_context_tokens = 4096 if self.is_starter else 8192
        super().__init__(name, settings)
        self.process: LlamaProcess | None = None
        self._cache_directory = settings.model_cache
        self._defaults = get_model_defaults(self.model)
        self._startup_lock = threading.Lock()
        temperature = self._defaults.temperature
        body = {"model": "local"} | ({} if temperature is None else {"temperature": temperature}) | self.options.body
        self.options = self.options.model_copy(update={"body": body})

    def resolve_endpoint(self) -> Endpoint:
        """Return an endpoint with a random key. `prepare` sets its URL."""
        return Endpoint("", secrets.token_urlsafe())  # the address is known once the process runs

    def prepare(self) -> None:
        """Fetch the weights and start the child process, unless it is running."""
        with self._startup_lock:
            if self.process and not self.process.is_running:
                self.process.stop()
                self.process = None
            if self.process is None:
                template = self.options.chat_template or self._defaults.chat_template
                process = LlamaProcess(
                    fetch_weights(self.model, self._cache_directory),
                    key=self.endpoint.api_key,
                    context_tokens=self.context_tokens,
                    chat_template=template.read_text() if template else "",
                    threads=self.options.threads,
                )
                self.endpoint, self.process = replace(self.endpoint, base_url=f"{process.url}/v1/"), process
        super().prepare()

    async def get_client(self) -> Client:
        """Return the client. This starts the process again if it has died, which moves it to another port."""
        if not (self.process and self.process.is_running):
            await asyncio.to_thread(self.prepare)
        client = await super().get_client()
        client.base_url = self.endpoint.base_url
        return client

    async def close(self) -> None:
        """Close the client and stop the child process."""
        await super().close()
        process, self.process = self.process, None
        if process:
            process.stop()
