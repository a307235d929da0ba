"""Convert a model server's error to an error code and a message with advice."""

import re
from typing import Any

from agents.providers.base import ContextOverflow, ProviderError
from conversation.redaction import redact_keys

MAX_MATCHED_CHARACTERS = 4000

_OVERFLOW = re.compile(
    "context_length_exceeded|maximum context length|exceed_context_size_error|prompt is too long"
    "|exceeds? (the )?(available )?context|exceeds the maximum number of tokens|request.too.large"
    "|context (length|window|size) (of|is|exceeded)|(input|prompt) (is )?too long"
)
_QUOTA = re.compile("insufficient_quota|billing_error|credit balance")
_BAD_KEY = re.compile("api key not valid|api_key_invalid|incorrect api key")  # Gemini and xAI answer 400
_POLICY = re.compile(r"^\w*(_policy|policy_violation|content_filter)\b")  # in the error's code
_NO_TOOLS = re.compile("does not support tools|enable-auto-tool-choice|requires --jinja")

# Errors inside a stream have a type in place of a status.
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "server_is_overloaded": 503,
    "overloaded_error": 529,
}
_ADVICE_BY_CODE = {
    "model_auth": "The model's server refused access. Check the API key and what it may use.",
    "model_quota": "The account at the model's provider has no credit left. Top it up.",
    "model_not_found": "The model's server does not know this model. Check its name and the base URL.",
    "model_rate_limited": "The model's provider is limiting requests. Try again shortly.",
    "model_unavailable": "The model's server is overloaded or failing. Try again shortly.",
    "model_no_tools": 'The model takes no tools. Enable them on its server, or set "tools" to false'
    " in MATRIX_MODEL_OPTIONS.",
    "model_refused": "The provider's content filter stopped the reply.",
    "model_error": "The model's server reported an error.",
    "context_overflow": "The conversation does not fit the model's window. Set MATRIX_CONTEXT_TOKENS to its size.",
}
_CODE_BY_STATUS = {
    401: "model_auth",
    402: "model_quota",
    403: "model_auth",
    404: "model_not_found",
    408: "model_unavailable",
    413: "context_overflow",
    429: "model_rate_limited",
}


class Misconfigured(ProviderError):
    """The model's name, key or files are missing or invalid."""

    code = "model_misconfigured"
    status = 503


class StreamError(Exception):
    """An error that arrived inside a stream, as the server wrote it."""

    def __init__(self, body: Any) -> None:
        self.body = body


def build_interrupted_error() -> ProviderError:
    """Return the error for a stream that ended before the model finished."""
    return ProviderError("The model's reply broke off before its end. Try again.", code="model_interrupted")


def build_output_limit_error() -> ProviderError:
    """Return the error for a reply that reached its output limit without a usable answer."""
    return ProviderError(
        "The model reached its output limit before it had answered. Try again, raise MATRIX_OUTPUT_TOKENS,"
        ' or lower "reasoning_effort" in MATRIX_MODEL_OPTIONS.',
        code="model_output_limit",
    )


def build_refusal_error() -> ProviderError:
    """Return the error for a reply that a content filter stopped."""
    return ProviderError(_ADVICE_BY_CODE["model_refused"], code="model_refused")


def classify_error(body: Any, status: int = 0, key: str = "") -> ProviderError:
    """Return the ProviderError for an error `body`. Its message quotes the server's text, with keys redacted."""
    error = _unwrap_error(body)
    error_types = [str(error.get(field)) for field in ("code", "type")]
    server_text = str(error.get("message") or error.get("detail") or "")
    status = status or next(filter(None, map(_infer_status, error_types)), 0)
    code = _select_error_code(status, " ".join([*error_types, server_text]).lower())
    message = _ADVICE_BY_CODE[code]
    if (
        server_text and status != 401 and not _BAD_KEY.search(server_text.lower())
    ):  # an authentication error may quote the key
        message += f" It said: {redact_keys(server_text, key)}"
    provider_error = (ContextOverflow if code == ContextOverflow.code else ProviderError)(message, code=code)
    provider_error.server_status = status
    provider_error.server_message = " ".join(
        [*error_types, str(error.get("param") or ""), server_text[:MAX_MATCHED_CHARACTERS]]
    )
    return provider_error


def may_be_overflow(error: ProviderError) -> bool:
    """Return whether a shorter input might succeed. Servers word an overflow in many ways, and some are unknown."""
    return isinstance(error, ContextOverflow) or (error.code == "model_error" and error.server_status in (400, 422))


def _unwrap_error(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:  # Gemini wraps its error in a list
        return _unwrap_error(body[0])
    if not isinstance(body, dict):
        return {"message": body}
    return _unwrap_error(body["error"]) if body.get("error") else body


def _infer_status(error_type: str) -> int:
    return int(error_type) if re.fullmatch("[45][0-9][0-9]", error_type) else _STATUS_BY_ERROR_TYPE.get(error_type, 0)


def _select_error_code(status: int, error_text: str) -> str:
    if _OVERFLOW.search(error_text):
        return "context_overflow"
    if _QUOTA.search(error_text):
        return "model_quota"
    if _BAD_KEY.search(error_text):
        return "model_auth"
    if _POLICY.search(error_text):
        return "model_refused"
    if _NO_TOOLS.search(error_text):
        return "model_no_tools"
    return _CODE_BY_STATUS.get(status, "model_unavailable" if status >= 500 else "model_error")
