"""The content security policy of Matrix's pages. The views set the header, so it applies in a host project too."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponseBase
from django.templatetags.static import static

View = Callable[..., HttpResponseBase]


def build_content_security_policy() -> str:
    """Return a policy that allows no inline code, and no remote origin except that of the project's static files."""
    static_url = urlsplit(static("matrix/icon.svg"))
    sources = f"'self' {static_url.scheme or 'https'}://{static_url.netloc}" if static_url.netloc else "'self'"
    return (
        f"default-src 'none'; script-src {sources}; style-src {sources}; img-src {sources}; font-src {sources}; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


def add_csp_header(view: View) -> View:
    """Wrap `view` so that its responses have the Content-Security-Policy header."""

    @wraps(view)
    def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response = view(request, *args, **kwargs)
        response["Content-Security-Policy"] = build_content_security_policy()
        return response

    return wrapper
