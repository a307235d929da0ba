"""Convert the exceptions of pydantic-ai and the vendors' SDKs to ProviderError."""

import logging
from typing import Any

from pydantic_ai import exceptions

from agents.providers.base import ProviderError
from agents.providers.configured import ConfiguredProvider
from agents.providers.errors import Misconfigured, build_interrupted_error, build_refusal_error, classify_error
from conversation.redaction import redact_keys

# The status that each of pydantic-ai's categories stands for, most specific first.
CATEGORY_STATUSES: dict[type[Exception], int] = {
    exceptions.ModelContextWindowExceededError: 413,
    exceptions.ModelQuotaExceededError: 402,
    exceptions.ModelAuthenticationError: 401,
    exceptions.ModelNotFoundError: 404,
    exceptions.ModelRateLimitError: 429,
    exceptions.ModelUnavailableError: 503,
    exceptions.ModelServerError: 500,
    exceptions.ModelRequestRejectedError: 400,
}

logger = logging.getLogger(__name__)


def build_setup_error(model_name: str, error: Exception, key: str) -> Misconfigured:
    """Return the error for a client or a request that could not be built."""
    return Misconfigured(f"{model_name} is not set up correctly. {redact_keys(str(error), key)}")


def convert_error(error: Exception, provider: ConfiguredProvider, key: str, *, is_streaming: bool) -> ProviderError:
    """Return the ProviderError for `error`, without `key`. `is_streaming` says whether the response had begun."""
    match error:
        case exceptions.ModelHTTPError():
            return _classify_api_error(error, error.status_code, key)
        case exceptions.ModelTimeoutError(phase="connect") if not is_streaming:
            return _build_unreachable_error()
        case TimeoutError() | exceptions.ModelTimeoutError() | exceptions.ModelRequestTimeout():
            return provider.build_timeout_error()
        case exceptions.ModelConnectionError():
            has_connected = is_streaming or error.phase == "read"
            return build_interrupted_error() if has_connected else _build_unreachable_error()
        case exceptions.ModelEmptyResponseError():
            return build_interrupted_error()
        case exceptions.ContentFilterError():
            return build_refusal_error()
        case exceptions.ModelAPIError() if not isinstance(error, exceptions.UserError):
            return _classify_api_error(error, 0, key)
    # botocore and google-auth look for credentials at the first request.
    if isinstance(error, exceptions.UserError) or "Credentials" in type(error).__name__:
        return build_setup_error(provider.name, error, key)
    logger.warning("%s raised %s: %s", provider.name, type(error).__name__, redact_keys(str(error), key))
    return classify_error(None)


def _build_unreachable_error() -> ProviderError:
    return ProviderError(
        "The model's server cannot be reached. Check the network, the region and the base URL.",
        code="model_unreachable",
    )


def _classify_api_error(error: exceptions.ModelAPIError, http_status: int, key: str) -> ProviderError:
    """Classify `error` by its category if it has one, since pydantic-ai knows each vendor's wording."""
    status = next((status for kind, status in CATEGORY_STATUSES.items() if isinstance(error, kind)), http_status)
    if http_status == 403 and status == 401:  # its text names the missing permission, and is quoted
        status = http_status
    return classify_error(_get_body(error), status, key)


def _get_body(error: exceptions.ModelAPIError) -> Any:
    if isinstance(error.body, dict) and isinstance(aws_error := error.body.get("Error"), dict):
        return {"code": aws_error.get("Code"), "message": aws_error.get("Message")}
    return error.body or error.message
