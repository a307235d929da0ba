"""Where a model's requests go, and with which key."""

import os
from dataclasses import dataclass, field

from agents.providers.conf import ModelOptions
from agents.providers.errors import Misconfigured

PLACEHOLDER_KEY = "no-key-needed"  # the SDKs insist on a key, though a self-hosted server seldom has one
OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com"
UNNAMED_KEY = 'the option "api_key_env"'


@dataclass(frozen=True)
class Endpoint:
    """The base URL and credentials of a model's server."""

    base_url: str
    api_key: str = field(default="", repr=False)
    required_variable: str = ""  # the one that should have held `api_key`, if the server needs a key
    omitted_headers: tuple[str, ...] = ()  # which the SDK would take from the environment

    def validate(self, model_name: str) -> None:
        """Raise Misconfigured if no request to this endpoint can succeed."""
        if not self.base_url.startswith(("http://", "https://")):
            raise Misconfigured(f"The base URL of {model_name} must start with http:// or https://.")
        if self.required_variable and not self.api_key:
            raise Misconfigured(f"{model_name} needs {self.required_variable}, which is not set.")


def resolve_endpoint(options: ModelOptions, prefix: str, vendor_url: str, *key_suffixes: str) -> Endpoint:
    """Return a model's endpoint from its `options` and its SDK's variables, whose names start with `prefix`.

    The SDK's key and headers belong to the SDK's base URL, and are sent to no other server.
    """
    default_url = _get_default_url(prefix, vendor_url)
    base_url = (options.base_url or default_url).rstrip("/")
    omitted_headers = list_omitted_headers(base_url, prefix, vendor_url)
    key_variables = [f"{prefix}_{suffix}" for suffix in key_suffixes] if base_url == default_url else []
    if options.api_key_env:
        key_variables = [options.api_key_env]
    api_key = next(filter(None, (os.environ.get(name, "").strip() for name in key_variables)), "")
    is_key_required = options.api_key_env or base_url == vendor_url
    return Endpoint(
        base_url, api_key, next(iter(key_variables), UNNAMED_KEY) if is_key_required else "", omitted_headers
    )


def _get_default_url(prefix: str, vendor_url: str) -> str:
    return (os.environ.get(f"{prefix}_BASE_URL") or vendor_url).rstrip("/")


def list_omitted_headers(base_url: str, prefix: str, vendor_url: str) -> tuple[str, ...]:
    """Return the headers that an SDK takes from the environment, unless `base_url` is that SDK's own."""
    if base_url.rstrip("/") == _get_default_url(prefix, vendor_url):
        return ()
    lines = os.environ.get(f"{prefix}_CUSTOM_HEADERS", "").splitlines()
    names = (line.partition(":")[0].strip() for line in lines if ":" in line)
    return ("OpenAI-Organization", "OpenAI-Project", *names)
