"""What a hosted model's name says about it. A gateway's prefix, as in `openai/gpt-6`, is ignored."""

import re

_OPENAI = re.compile(r"(?:^|/|ft:)(?:gpt-\d|o\d|chatgpt-|codex-)")
_GPT_VERSION = re.compile(r"(?:^|/|ft:)gpt-(\d)(?:\.(\d+))?(?!\d)")
_O_SERIES = re.compile(r"(?:^|/|ft:)(?:o\d|codex-)")
_CLAUDE_VERSION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d{1,2})(?!\d))?")
_OTHER_LONG_REASONERS = re.compile(r"(?:^|/)(?:gemini-(?:2\.5|[3-9])|deepseek-(?:reasoner|flash|v[4-9]))")
_MISTRAL = re.compile(r"(?:mi|magi|mini|code|dev)stral-")
# Only these vendors serve these families, so the name gives the price behind any proxy.
_VENDOR_PATTERNS = {
    "openai": _OPENAI,
    "anthropic": re.compile(r"(?:^|/)claude-"),
    "google": re.compile(r"(?:^|/)gemini-"),
    "x-ai": re.compile(r"(?:^|/)grok-"),
    "deepseek": re.compile(r"^deepseek-(?:chat|reasoner)$"),
}


def get_vendor_id(model: str) -> str:
    """Return the id in genai-prices of the only vendor that serves `model`, or an empty string."""
    return next((vendor_id for vendor_id, pattern in _VENDOR_PATTERNS.items() if pattern.search(model)), "")


def get_gpt_version(model: str) -> tuple[int, int]:
    """Return (6, 3) for `gpt-6.3-astra`, and (0, 0) for a model of another family."""
    return _parse_version(_GPT_VERSION, model)


def get_claude_version(model: str) -> tuple[int, int]:
    """Return (5, 6) for `claude-sonnet-5-6`, and (0, 0) for Claude 3 or a model of another family."""
    return _parse_version(_CLAUDE_VERSION, model)


def _parse_version(pattern: re.Pattern[str], model: str) -> tuple[int, int]:
    match = pattern.search(model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def is_openai_reasoner(model: str) -> bool:
    """Return whether `model` is one of OpenAI's that take reasoning parameters."""
    has_reasoning = bool(_O_SERIES.search(model)) or get_gpt_version(model) >= (5, 0)
    return has_reasoning and not re.search("-chat|-search", model)


def is_mistral(model: str) -> bool:
    """Return whether `model` is one of Mistral's, whose servers validate a history more strictly."""
    return bool(_MISTRAL.search(model.lower()))


def needs_reasoning_budget(model: str) -> bool:
    """Return whether reasoning counts against the output limit of `model`, and it accepts a limit of 32,000."""
    return is_openai_reasoner(model) or get_claude_version(model) >= (4, 5) or bool(_OTHER_LONG_REASONERS.search(model))
