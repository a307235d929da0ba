"""Runs daphne in the process and on the event loop that run the turns. Importing this installs Twisted's reactor."""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import uvloop
from twisted.internet import asyncioreactor

# If daphne is in INSTALLED_APPS, it has already installed a reactor on the standard asyncio loop.
if "twisted.internet.reactor" not in sys.modules:
    asyncioreactor.install(uvloop.new_event_loop())  # type: ignore[no-untyped-call]

from daphne import server as daphne

from agents.web.serving import limits, protocols
from agents.web.serving.backlog import count_unsent_bytes
from agents.web.serving.process import run_until_signalled

access_logger = logging.getLogger("agents.web.serving.access")

RESPONSE_DRAIN_TIMEOUT_SECONDS = 3


class Server(daphne.Server):  # type: ignore[misc]
    """A daphne server on an open socket, with Matrix's limits and graceful shutdown."""

    def __init__(self, application: Any, listener: socket.socket, *, access_log: bool) -> None:
        super().__init__(
            partial(_call_application, application),
            endpoints=["adopted"],
            signal_handlers=False,
            action_logger=_log_access if access_log else None,
            request_buffer_size=protocols.CHUNK_BYTES,
            websocket_handshake_timeout=limits.HANDSHAKE_TIMEOUT_SECONDS,
            websocket_connect_timeout=limits.HANDSHAKE_TIMEOUT_SECONDS,
            websocket_max_message_size=limits.MAX_MESSAGE_BYTES,
            websocket_max_frame_size=limits.MAX_MESSAGE_BYTES,
        )
        self.endpoints: list[str] = []  # daphne's constructor requires an endpoint, but `listener` is already open.
        self.listener = listener

    def serve(self, on_started: Callable[[], object]) -> None:
        """Serve until a signal stops the process. Call `on_started` once connections are accepted."""

        def start_main_task() -> None:
            self.main_task = asyncio.get_event_loop().create_task(self._accept_until_signalled(on_started))
            self.main_task.add_done_callback(lambda _: self.stop())

        self.ready_callable = start_main_task
        self.run()
        self.main_task.result()

    async def _accept_until_signalled(self, on_started: Callable[[], object]) -> None:
        """Accept connections until a signal arrives, then wait briefly for unfinished responses."""

        def start_accepting() -> None:
            self.ws_factory.protocol = protocols.WebSocket
            factory = protocols.HTTPFactory(self)
            self.port = daphne.reactor.adoptStreamPort(self.listener.fileno(), self.listener.family, factory)
            self.listener.close()
            on_started()

        await run_until_signalled(start_accepting, on_stopping=lambda: self.port.stopListening())
        self.application = _abort_connection  # A keep-alive connection may still send a request.
        if unfinished_tasks := self._list_application_tasks():
            await asyncio.wait(unfinished_tasks, timeout=RESPONSE_DRAIN_TIMEOUT_SECONDS)

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        """Start the application for a connection, with the `matrix.backlog` extension in its `scope`."""
        transport = protocol.transport
        backlog = {"pending": partial(count_unsent_bytes, transport), "abort": transport.abortConnection}
        scope["extensions"] = {"matrix.backlog": backlog, "matrix.protocol": protocol}
        return super().create_application(protocol, scope)

    def kill_all_applications(self) -> Any:
        """Cancel all applications. Skip connections that have none, on which daphne's implementation fails."""
        self.connections: dict[Any, Any] = {
            protocol: details for protocol, details in self.connections.items() if "application_instance" in details
        }
        return super().kill_all_applications()

    def _list_application_tasks(self) -> list[asyncio.Task[None]]:
        return [task for details in self.connections.values() if (task := details.get("application_instance"))]


def _call_application(application: Any, scope: dict[str, Any], receive: protocols.Receive, send: Any) -> Any:
    """Call `application` with `receive` wrapped by the connection's protocol."""
    protocol = scope["extensions"].pop("matrix.protocol")
    return application(scope, partial(protocol.receive, receive), send)


async def _abort_connection(scope: dict[str, Any], **_: Any) -> None:
    scope["extensions"]["matrix.backlog"]["abort"]()


def _log_access(protocol: str, action: str, details: dict[str, Any]) -> None:
    path = details["path"].partition("?")[0]
    summary = f"{details['method']} {path} {details['status']}" if protocol == "http" else f"websocket {action}"
    access_logger.info(summary, extra={**details, "path": path})
