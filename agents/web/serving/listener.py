"""The listening socket. It is opened first, so that a port in use is reported before any model download."""

import errno
import socket

from agents.web.serving.limits import LISTEN_BACKLOG
from conversation.errors import Unavailable


def open_listener(host: str, port: int) -> socket.socket:
    """Return a non-blocking socket that listens on `host` and `port`. Raise Unavailable if that fails."""
    host = host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not 0 <= port <= 65535:
        raise Unavailable(f"--port must be between 0 and 65535, not {port}.")
    try:
        listener = socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Unavailable(
                f"Port {port} is in use. Stop what listens there, or choose another with --port."
            ) from error
        raise Unavailable(f"Cannot listen: {error.strerror}. Check --host and --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
    listener.setblocking(False)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    """Return the HTTP URL of `listener`, with a loopback address in place of a wildcard address."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
