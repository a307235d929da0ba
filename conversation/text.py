"""Sanitizing, truncating and measuring external text, so that PostgreSQL can store it."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, StringConstraints

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")

KEY_LENGTH = 200
PAGE_BYTES = 16 * 2**20  # of text in one page of a list, where 1,000 long rows could take a gigabyte
BYTES_PER_TOKEN = 3  # tokenizers average nearer 4 on prose; a low value keeps a context inside its window


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD."""
    return _UNSTORABLE.sub("\ufffd", text)


def clean_json(value: Any) -> Any:
    """Clean every string in a JSON value, keys included."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_json(key): clean_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item) for item in value]
    return value


def truncate_text(text: str, limit: int) -> str:
    """Truncate `text` to `limit` bytes, and append the number of omitted characters if there are any."""
    encoded = text.encode()
    if len(encoded) <= limit:
        return text
    prefix = encoded[:limit].decode(errors="ignore")
    return f"{prefix}… [cut: {len(text) - len(prefix):,} more characters]"


def estimate_tokens(text: str) -> int:
    """Estimate the token count of `text` from its UTF-8 length."""
    return len(text.encode()) // BYTES_PER_TOKEN + 1


CLEAN_TEXT_VALIDATOR = BeforeValidator(clean_json)  # must follow `Field`, or length errors would count "items"
Text = Annotated[str, CLEAN_TEXT_VALIDATOR]
Key = Annotated[str, StringConstraints(min_length=1, max_length=KEY_LENGTH, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
