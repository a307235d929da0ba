"""Runs Matrix as a long-lived process: daphne, the runtime, and graceful shutdown.

Neither daphne nor Twisted has a public way to bound request bodies and unsent responses. `backlog`, `protocols` and
`server` therefore use the internals of both, and pyproject.toml bounds their versions.
"""

from django.dispatch import Signal

# Sent with `url` and `host` as `serve` starts. The receivers' return values are printed below the URL.
listening = Signal()
