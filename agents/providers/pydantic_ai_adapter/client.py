"""Stream replies from one pydantic-ai model, on one event loop."""

import asyncio
import inspect
import os
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import AsyncExitStack
from functools import partial

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelResponseStreamEvent
from pydantic_ai.models import StreamedResponse, infer_model

from agents.providers.base import ModelInput, ProviderError, StreamEvent
from agents.providers.configured import ConfiguredProvider
from agents.providers.pydantic_ai_adapter.accumulator import EventAccumulator
from agents.providers.pydantic_ai_adapter.errors import build_setup_error, convert_error
from agents.providers.pydantic_ai_adapter.messages import build_messages, build_parameters
from agents.providers.pydantic_ai_adapter.settings import OPTIONAL_FEATURES, SettingsBuilder
from agents.providers.pydantic_ai_adapter.vendors import (
    VendorFactory,
    build_header_overrides,
    build_vendor_arguments,
    report_missing_package,
)

type OpenStream = tuple[StreamedResponse, EventAccumulator]

CONNECTION_CODES = ("model_timeout", "model_interrupted")


class ModelClient:
    """Sends requests through one pydantic-ai model."""

    def __init__(self, provider: ConfiguredProvider, vendor_name: str, factory: VendorFactory) -> None:
        self._provider = provider
        self._vendor_name = vendor_name
        arguments = build_vendor_arguments(provider.name, vendor_name, provider.options)
        self._key = arguments.get("api_key", "")
        try:
            with report_missing_package(provider.name):
                self._vendor = factory(**arguments)
                self._model = infer_model(f"{vendor_name}:{provider.model}", lambda _: self._vendor)
        except ProviderError:
            raise
        except Exception as error:  # each vendor's SDK has its own types for missing credentials
            raise build_setup_error(provider.name, error, self._key) from None
        self._key = self._key or self._find_default_key()
        self._settings = SettingsBuilder(provider, self._model)
        self._header_overrides = build_header_overrides(self._vendor)

    def _find_default_key(self) -> str:
        """Return the key that the vendor's SDK took from the environment, to remove it from error messages."""
        vendor = self._vendor_name
        variable = "AWS_BEARER_TOKEN_BEDROCK" if "bedrock" in vendor else f"{vendor.upper()}_API_KEY"
        key = getattr(self._vendor.client, "api_key", None)
        return key if key and isinstance(key, str) else self._vendor.credential_from_env() or os.getenv(variable, "")

    async def close(self) -> None:
        """Close the HTTP client that pydantic-ai created, and the SDK's client, which may have its own pool."""
        async with self._model:
            close_sdk_client = getattr(self._vendor.client, "close", None)
            if close_sdk_client and inspect.isawaitable(closing := close_sdk_client()):
                await closing

    async def stream(self, model_input: ModelInput) -> AsyncGenerator[StreamEvent]:
        """Yield deltas and then one Reply, or raise ProviderError."""
        failure = None
        async with AsyncExitStack() as stack:
            response, accumulator = await self._provider.request_adjuster.send(
                partial(self._open_stream, stack), model_input, OPTIONAL_FEATURES
            )
            events = aiter(response)
            try:
                while event := await self._read_event(events):
                    accumulator.read_event(event)
                    for delta in accumulator.drain_deltas():
                        yield delta
            except ProviderError as error:
                failure = error
        for delta in accumulator.drain_deltas(is_last=True):
            yield delta
        if failure and failure.code not in CONNECTION_CODES:
            raise failure
        accumulator.read_response(response.get())
        if failure and not accumulator.finished:  # after the finish reason, only token counts can be lost
            raise failure
        yield accumulator.build_reply(self._provider.prices)

    async def _read_event(self, events: AsyncIterator[ModelResponseStreamEvent]) -> ModelResponseStreamEvent | None:
        try:
            async with asyncio.timeout(self._provider.silence_seconds):
                return await anext(events, None)
        except Exception as error:
            raise convert_error(error, self._provider, self._key, is_streaming=True) from None

    async def _open_stream(
        self, stack: AsyncExitStack, model_input: ModelInput, disabled_features: Collection[str]
    ) -> OpenStream:
        provider = self._provider
        settings = self._settings.build_settings(model_input, disabled_features)
        if self._header_overrides:
            settings["extra_headers"] = self._header_overrides | settings.get("extra_headers", {})
        binds_thinking = "claude" in provider.model or self._vendor_name.endswith(("anthropic", "bedrock"))
        messages, prefix_digest = build_messages(
            model_input, provider.name, uses_cache=bool(settings.get("cache")), binds_thinking=binds_thinking
        )
        try:
            async with asyncio.timeout(provider.silence_seconds):
                request = model_request_stream(
                    self._model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=build_parameters(model_input),
                    instrument=False,  # None would follow the host project's `Agent.instrument_all()`
                )
                response = await stack.enter_async_context(request)
        except Exception as error:
            raise convert_error(error, provider, self._key, is_streaming=False) from None
        return response, EventAccumulator(provider.name, model_input, prefix_digest)
