"""A script served on loopback over the vendors' protocols, for tests of a server in another process.

    with ModelServer(["Hello."], model="anthropic:claude-sonnet-5-6") as model:
        subprocess.run(["matrix", "invoke", ...], env=os.environ | model.environment)
    assert model.paths == ["/v1/messages"]
    assert model.refusals == []

A request's path selects the protocol, and its model name selects the vendor's rules.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, Self

from aiohttp import web

from agents.providers.base import ModelInput
from agents.testing.model import Fail, Output, Script, ScriptedModel, Stop, find_input_error
from agents.testing.protocols.base import Exchange, Refusal, convert_failure
from agents.testing.protocols.chat import ChatExchange
from agents.testing.protocols.messages import MessagesExchange
from agents.testing.protocols.responses import ResponsesExchange

EXCHANGE_TYPES: dict[str, type[Exchange]] = {"responses": ResponsesExchange, "messages": MessagesExchange}
BODY_BYTES = 64 * 1024 * 1024


class LoopbackServer:
    """Serves `handle` for every POST, from a thread of its own, while it is entered."""

    url: str

    async def handle(self, request: web.Request) -> web.StreamResponse:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="model-server", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=BODY_BYTES)
        app.router.add_post("/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"


class ModelServer(LoopbackServer):
    """Streams `script` over Chat Completions, Responses and Messages, and refuses what the vendors refuse."""

    def __init__(self, script: Script = lambda model_input: "OK.", model: str = "openai:scripted") -> None:
        self._model = ScriptedModel(script)
        self._model_name = model
        self._prompt_cache: set[str] = set()
        self.follow = self._model.follow
        self.inputs = self._model.inputs
        self.bodies: list[dict[str, Any]] = []
        self.paths: list[str] = []  # parallel to `bodies`
        self.refusals: list[str] = []  # the messages of rule violations; a script's `Fail` is not one

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point Matrix at this server."""
        return {
            "MATRIX_MODEL": self._model_name,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "scripted-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "scripted-key",
        }

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Record and validate `request`, then stream the script's next reply."""
        body = await request.json()
        self.bodies.append(body)
        self.paths.append(request.path)
        exchange = EXCHANGE_TYPES.get(request.path.rpartition("/")[2], ChatExchange)(body, request.headers)
        try:
            model_input = _parse_request(exchange)
        except Refusal as refusal:
            self.refusals.append(refusal.message)
            return _build_error_response(exchange, refusal)
        async with aclosing(self._model.perform(model_input)) as outputs:
            first_output = await anext(outputs)
            if not isinstance(first_output, Fail):
                return await self._stream_reply(request, exchange, first_output, outputs)
        if find_input_error(model_input):  # the scripted model itself enforces the rules for tool names and results
            self.refusals.append(first_output.message)
        return _build_error_response(exchange, convert_failure(first_output))

    async def _stream_reply(
        self, request: web.Request, exchange: Exchange, output: Output, later_outputs: AsyncIterator[Output]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            if opening := exchange.encode_start(self._prompt_cache):
                await response.write(opening.encode())
            while not isinstance(output, Stop | Fail):
                await response.write(exchange.encode_output(output).encode())
                output = await anext(later_outputs)
            if output != Stop(None):
                await response.write_eof((exchange.encode_output(output) + exchange.terminator).encode())
        return response


def _parse_request(exchange: Exchange) -> ModelInput:
    try:
        return exchange.parse_request()
    except (AttributeError, LookupError, TypeError) as error:
        raise Refusal(f"The request body has a missing or mistyped field: {error!r}") from error


def _build_error_response(exchange: Exchange, error: Refusal) -> web.Response:
    headers = {"x-should-retry": "false"}  # a retry would consume the script's next reply
    return web.json_response(exchange.format_error(error), status=error.status, headers=headers)
