"""Redaction of API keys from the error messages of other servers."""

import re

from conversation.text import clean_text

MAX_MESSAGE_LENGTH = 400
MIN_KEY_LENGTH = 8  # a shorter key is a placeholder, such as "ollama", and may also be a word in the message

_KEY_PATTERN = re.compile(r"(?i)\b(?:sk-|AIza|gsk_|xai-|hf_|bearer\s+)[\w*.~+/=-]{6,}")


def redact_keys(text: str, key: str) -> str:
    """Return `text` with `key` and anything that resembles an API key redacted, truncated to `MAX_MESSAGE_LENGTH`."""
    redacted = _KEY_PATTERN.sub("[key]", text.replace(key, "[key]") if len(key) >= MIN_KEY_LENGTH else text)
    return clean_text(redacted[:MAX_MESSAGE_LENGTH])
