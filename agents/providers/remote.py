"""What every provider behind an official SDK shares.

The SDK signs, sends and retries a request. Its typed parameters and chunks cost more than all the rest
of a turn, so the body goes in as bytes and the stream comes out as bytes.
"""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, suppress
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec

from agents.providers.accumulator import StreamAccumulator
from agents.providers.base import ModelInput, ProviderError, StreamEvent
from agents.providers.catalog import CatalogEntry, find_catalog_entry
from agents.providers.conf import ProviderSettings
from agents.providers.configured import ConfiguredProvider
from agents.providers.endpoints import Endpoint
from agents.providers.errors import StreamError, build_interrupted_error, classify_error
from agents.providers.families import get_vendor_id
from agents.providers.loop_clients import LoopClients
from agents.providers.protocols.base import WireProtocol
from agents.providers.sse import EventSplitter, is_keep_alive

if TYPE_CHECKING:
    import httpx2
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

type Client = AsyncOpenAI | AsyncAnthropic
type OpenStream = tuple[httpx2.Response, StreamAccumulator]

CONNECT_SECONDS = 10
IDLE_CONNECTION_SECONDS = 30
LINGER_SECONDS = 0.25  # for the end of the body after the last event, which makes the connection reusable
KEEP_ALIVE_FACTOR = 5  # keep-alive events alone extend a wait to this many times `silence_seconds`

logger = logging.getLogger(__name__)


class RemoteProvider(ConfiguredProvider):
    """Base class for providers that stream over HTTP, with one SDK client per event loop."""

    sdk_name: str
    endpoint: Endpoint
    protocol: WireProtocol
    trusts_proxies = True

    def __init__(self, name: str, settings: ProviderSettings) -> None:
        super().__init__(name, settings)
        self._clients: LoopClients[Client] = LoopClients()

    @abstractmethod
    def create_client(self, **options: Any) -> Client:
        """Create the SDK's client for `endpoint`, with `options`."""

    def find_catalog_entry(self) -> CatalogEntry | None:
        if self.is_local:
            return None
        return find_catalog_entry(self.model, base_url=self.endpoint.base_url, vendor_id=get_vendor_id(self.model))

    def prepare(self) -> None:
        self.endpoint.validate(self.name)
        self.sdk = import_module(self.sdk_name)
        self.http = import_module("httpx2")
        self.aiohttp = import_module("aiohttp")
        logger.debug("%s has a window of %d tokens.", self.name, self.context_tokens)  # this loads the catalog

    async def close(self) -> None:
        await self._clients.close_client()

    async def get_client(self) -> Client:
        """Return the running loop's client, which is created on first use."""
        if not self._clients.get_client():
            await asyncio.to_thread(self.prepare)
        return self._clients.get_client() or await self._clients.add_client(
            self.create_client(
                timeout=self.http.Timeout(self.silence_seconds, connect=CONNECT_SECONDS),
                max_retries=0 if self.fallbacks else self.sdk.DEFAULT_MAX_RETRIES,
                default_headers=dict.fromkeys(self.endpoint.omitted_headers, self.sdk.omit),
                http_client=self.sdk.DefaultAioHttpClient(
                    # To aiohttp, 0 is no limit. None would mean 100.
                    limits=self.http.Limits(max_connections=0, keepalive_expiry=IDLE_CONNECTION_SECONDS),
                    trust_env=self.trusts_proxies,
                ),
            )
        )

    async def stream(self, model_input: ModelInput) -> AsyncGenerator[StreamEvent]:
        client = await self.get_client()
        response, accumulator = await self.open_stream(client, model_input)
        splitter, failure, progressed_at = EventSplitter(), None, monotonic()
        try:
            async with aclosing(response.aiter_bytes()) as reads:
                async for data in reads:
                    payloads = splitter.feed(data)
                    progressed_at = self._check_progress(payloads, progressed_at)
                    accumulator.apply_payloads(payloads)
                    for event in accumulator.drain_deltas():
                        yield event
                    if accumulator.ended:
                        await _read_end_of_body(reads)
                        break
                else:
                    accumulator.apply_payloads(splitter.end())
        except (StreamError, ProviderError, self.http.RequestError, self.aiohttp.ClientError) as error:
            failure = self._convert_stream_error(error, client, accumulator)
        finally:
            await response.aclose()
        for event in accumulator.drain_deltas(is_last=True):
            yield event
        if failure:
            raise failure
        yield accumulator.build_reply(self.prices)

    def _check_progress(self, payloads: list[bytes], progressed_at: float) -> float:
        """Return when the model last sent more than keep-alives, or raise if that is too long ago."""
        if not all(map(is_keep_alive, payloads)):
            return monotonic()
        if monotonic() - progressed_at > KEEP_ALIVE_FACTOR * self.silence_seconds:
            raise self.build_timeout_error()
        return progressed_at

    def _convert_stream_error(
        self, error: Exception, client: Client, accumulator: StreamAccumulator
    ) -> ProviderError | None:
        if isinstance(error, StreamError):
            return classify_error(error.body, key=_get_key(client))
        if isinstance(error, ProviderError):
            return error
        if accumulator.finished:  # only the token counts are lost
            return None
        return self.build_timeout_error() if isinstance(error, self.http.ReadTimeout) else build_interrupted_error()

    async def open_stream(self, client: Client, model_input: ModelInput) -> OpenStream:
        """Send the request, and return the response once its headers have arrived."""
        return await self.send_request(client, self.protocol, model_input)

    async def send_request(self, client: Client, protocol: WireProtocol, model_input: ModelInput) -> OpenStream:
        """Send the request in `protocol`, and again without any part that the server refuses by name."""

        async def send(adjusted_input: ModelInput, disabled_features: Collection[str]) -> OpenStream:
            body, accumulator = protocol.build_request(adjusted_input, disabled_features)
            return await self._post(client, protocol.path, body | self.options.body), accumulator

        return await self.request_adjuster.send(send, model_input, protocol.optional_features)

    async def _post(self, client: Client, path: str, body: dict[str, Any]) -> httpx2.Response:
        try:
            async with asyncio.timeout(self.silence_seconds):  # for the SDK's retries and their waits together
                response: httpx2.Response = await client.post(  # type: ignore[type-var]
                    path, cast_to=self.http.Response, content=msgspec.json.encode(body), stream=True
                )
        except self.sdk.APIStatusError as error:
            raise classify_error(error.body, error.status_code, _get_key(client)) from None
        except (self.sdk.APIConnectionError, self.aiohttp.ClientError, self.http.RequestError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, self.http.ReadTimeout):
                raise self.build_timeout_error() from None
            logger.warning("Cannot reach %s at %s: %s", self.name, client.base_url.host, type(cause).__name__)
            raise ProviderError(
                "The model's server cannot be reached. Check that it is running, and the base URL.",
                code="model_unreachable",
            ) from None
        except TimeoutError:
            raise self.build_timeout_error() from None
        return response


def _get_key(client: Client) -> str:
    return client.api_key or getattr(client, "auth_token", None) or ""


async def _read_end_of_body(reads: AsyncIterator[bytes]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(LINGER_SECONDS):
            await anext(reads, None)
