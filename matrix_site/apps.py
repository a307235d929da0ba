"""The standalone site's app configuration."""

from importlib import import_module
from typing import Any

from django.apps import AppConfig

from agents.web.serving import listening
from matrix_site.environment import LOOPBACK_HOSTS, Environment


class SiteConfig(AppConfig):
    """Connects the site's signal receivers."""

    name = "matrix_site"

    def ready(self) -> None:
        import_module("matrix_site.accounts")  # for its receiver
        listening.connect(_build_allowed_hosts_notice)
        listening.connect(_build_setup_notice)


def _build_allowed_hosts_notice(host: str, **_: Any) -> str:
    environment = Environment()
    if {host, f"[{host}]"} & set(LOOPBACK_HOSTS) or environment.allowed_hosts or environment.public_url:
        return ""
    return "Only localhost is answered. To use another name or address, set MATRIX_ALLOWED_HOSTS."


def _build_setup_notice(url: str, **_: Any) -> str:
    from matrix_site.first_run import build_setup_invitation  # It imports models, which this module cannot.

    return build_setup_invitation(url)
