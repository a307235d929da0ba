"""Vendors and capabilities, derived from a model's name."""

import re
from dataclasses import dataclass

VENDOR_PATTERNS = {
    "openai": re.compile(r"gpt-\d|o\d"),
    "anthropic": re.compile(r"claude-"),
    "deepseek": re.compile(r"deepseek-"),
    "gemini": re.compile(r"gemini-"),
    "mistral": re.compile(r"mistral-|magistral-"),
}


def get_vendor(model: str) -> str | None:
    """Return the key in `VENDOR_PATTERNS` that matches `model`, or None."""
    return next((vendor for vendor, pattern in VENDOR_PATTERNS.items() if pattern.match(model)), None)


def parse_gpt_version(model: str) -> tuple[int, int]:
    """Return (5, 6) for "gpt-5.6-sol", and (0, 0) for a name that is not a GPT model's."""
    match = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def is_reasoning_model(model: str) -> bool:
    """Return whether `model` is one of OpenAI's reasoning models."""
    if model.startswith("gpt-5-chat"):
        return False
    return parse_gpt_version(model) >= (5, 0) or bool(re.match(r"o\d", model))


def requires_reasoning(model: str) -> bool:
    """Return whether `model` refuses the reasoning effort "none"."""
    version = parse_gpt_version(model)
    if version >= (6, 0):
        return "-astra" in model or ("-sol" in model and version >= (6, 1))
    return is_reasoning_model(model) and (version < (5, 1) or "-pro" in model)


def supports_breakpoints(model: str) -> bool:
    """Return whether `model` caches at breakpoints and accepts `prompt_cache_breakpoint`."""
    return parse_gpt_version(model) >= (5, 6)


@dataclass(frozen=True)
class ClaudeCapabilities:
    """The defaults describe a compatible server, which has no model-specific restriction."""

    thinking_types: tuple[str, ...] = ("adaptive", "enabled", "disabled")
    supports_effort: bool = True
    supports_prefill: bool = True
    supports_system_role: bool = True
    binds_thinking: bool = False
    default_display: str = "summarized"


def get_claude_capabilities(model: str) -> ClaudeCapabilities:
    """Return what `model` accepts on the Messages API."""
    match = re.match(r"claude-(?:([a-z]+)-)?(\d+)(?:-(\d{1,2})\b)?", model)
    if not match:
        return ClaudeCapabilities()
    family, version = match[1], (int(match[2]), int(match[3] or 0))
    return ClaudeCapabilities(
        thinking_types=_get_thinking_types(family, version),
        supports_effort=version >= ((4, 5) if family == "opus" else (4, 6)),
        supports_prefill=version < (4, 6),
        supports_system_role=version >= (4, 8),
        binds_thinking=version >= {"fable": (5, 1), "mythos": (5, 2)}.get(family, (5, 5)),
        default_display="omitted" if version >= (4, 7) else "summarized",
    )


def _get_thinking_types(family: str | None, version: tuple[int, int]) -> tuple[str, ...]:
    if version < (4, 6):
        return ("enabled", "disabled")
    if version == (4, 6):
        return ("adaptive", "enabled", "disabled")
    if (family, version) == ("sonnet", (5, 5)):
        return ("adaptive", "between_tools")
    if family in ("fable", "mythos") or (version >= (5, 5) and family != "haiku"):
        return ("adaptive",)
    return ("adaptive", "disabled")
