"""Find and configure pydantic-ai's provider for a vendor, such as the `bedrock` of `bedrock:<name>`."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from agents.providers.conf import ModelOptions
from agents.providers.endpoints import ANTHROPIC_URL, OPENAI_URL, PLACEHOLDER_KEY, list_omitted_headers
from agents.providers.errors import Misconfigured

if TYPE_CHECKING:
    from pydantic_ai.providers import Provider

type VendorFactory = Callable[..., Provider[Any]]

# These use the cloud account's credentials unless they are given a key, also at a private endpoint.
CLOUD_VENDORS = ("bedrock", "bedrock-mantle", "google-cloud")
SDK_URLS = {"openai": OPENAI_URL, "anthropic": ANTHROPIC_URL}
OPTION_PARAMETERS = {"base_url": "base_url", "api_key_env": "api_key"}


@contextmanager
def report_missing_package(model_name: str) -> Iterator[None]:
    """Convert an ImportError from pydantic-ai, whose text names the package to install, to Misconfigured."""
    try:
        yield
    except ImportError as error:
        raise Misconfigured(f"{model_name} needs a package that is missing. {error}") from error


def find_vendor_factory(model_name: str, vendor: str, options: ModelOptions) -> VendorFactory:
    """Return the constructor of `vendor`'s provider, or raise Misconfigured if it cannot take `options`."""
    factory = _import_factory(model_name, vendor)
    parameters = inspect.signature(factory).parameters
    for option, parameter in OPTION_PARAMETERS.items():
        if getattr(options, option) and parameter not in parameters:
            raise Misconfigured(
                f'{model_name} takes no "{option}". Remove it from MATRIX_MODEL_OPTIONS,'
                f" and set the environment variables that pydantic-ai documents for {vendor}."
            )
    if options.api:
        raise Misconfigured(
            f'{model_name} takes no "api". Select the API in the name, as in pydantic-ai:openai-chat:<name>.'
        )
    return factory


def _import_factory(model_name: str, vendor: str) -> VendorFactory:
    try:
        import_module("pydantic_ai")
    except ImportError as error:
        raise Misconfigured(
            f"{model_name} needs the pydantic-ai extra. Run pip install 'django-matrix-agents[pydantic-ai]'."
        ) from error
    from pydantic_ai.exceptions import UserError
    from pydantic_ai.providers import infer_provider, infer_provider_class

    try:
        with report_missing_package(model_name):
            provider_class = infer_provider_class(vendor)
    except ValueError, UserError:
        raise Misconfigured(
            f"pydantic-ai has no provider {vendor!r}. Use a name such as pydantic-ai:bedrock:<name>."
        ) from None
    return partial(infer_provider, vendor) if vendor.startswith("gateway/") else provider_class


def build_vendor_arguments(model_name: str, vendor: str, options: ModelOptions) -> dict[str, str]:
    """Return the `base_url` and `api_key` for `vendor`'s provider. Its default key is not sent to a `base_url`."""
    arguments = {"base_url": options.base_url} if options.base_url else {}
    if options.api_key_env:
        arguments["api_key"] = os.environ.get(options.api_key_env, "").strip()
        if not arguments["api_key"]:
            raise Misconfigured(f"{model_name} needs {options.api_key_env}, which is not set.")
    elif options.base_url and vendor not in CLOUD_VENDORS:
        arguments["api_key"] = PLACEHOLDER_KEY
    return arguments


def build_header_overrides(vendor: Provider[Any]) -> dict[str, Any]:
    """Return request headers that keep an SDK's headers from the environment away from other servers.

    Many vendors' providers use OpenAI's or Anthropic's SDK, which sends those headers to any base URL.
    """
    sdk_name = type(vendor.client).__module__.partition(".")[0]
    if sdk_name not in SDK_URLS:
        return {}
    names = list_omitted_headers(str(vendor.client.base_url), sdk_name.upper(), SDK_URLS[sdk_name])
    return dict.fromkeys(names, import_module(sdk_name).omit)
