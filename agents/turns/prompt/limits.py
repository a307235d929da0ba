"""Divide a model's context window among tools, memories, events and messages."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from cachetools import TTLCache

from agents.core.conf import AgentSettings
from agents.providers.base import Provider
from conversation.errors import TooLarge
from conversation.text import BYTES_PER_TOKEN, truncate_text

MAX_RECALL_TOKENS = 6000
# Tool definitions may take a quarter of the input, within these bounds. Past that, the model searches for tools.
MIN_TOOL_TOKENS, MAX_TOOL_TOKENS = 4000, 64_000
# A full window of a million tokens would use up a turn's budget in two steps.
MIN_STEPS_PER_BUDGET, ALWAYS_ALLOWED_TOKENS = 4, 200_000
ESTIMATE_TOLERANCE = 1.5  # estimates run high, so a prompt is rejected only when it is clearly too long

# By session and model, the input size that was accepted after a larger one had been rejected.
_accepted_tokens: TTLCache[tuple[str, str], int] = TTLCache(10_000, ttl=3600)


class InputLimits:
    """The token limits for one provider's input, in the session that `session_digest` identifies."""

    def __init__(self, provider: Provider, session_digest: str, *, has_recall: bool) -> None:
        self._context_tokens = provider.context_tokens
        self._cache_key = session_digest, provider.name
        window_limit = provider.context_tokens - min(provider.output_tokens, provider.context_tokens // 4)
        budget_limit = max(AgentSettings.load().tokens_per_turn // MIN_STEPS_PER_BUDGET, ALWAYS_ALLOWED_TOKENS)
        self.input_tokens = min(window_limit, budget_limit, _accepted_tokens.get(self._cache_key, window_limit))
        # Recall gets a fixed share, so that the history is selected first and recall can avoid repeating it.
        self.recall_tokens = min(self.input_tokens // 5, MAX_RECALL_TOKENS) if has_recall else 0

    @property
    def tool_tokens(self) -> int:
        """The limit for tool definitions."""
        minimum = min(self._context_tokens // 2, MIN_TOOL_TOKENS)
        return max(min(self.input_tokens // 4, MAX_TOOL_TOKENS), minimum)

    def cache_input_limit(self) -> None:
        """Make the current `input_tokens` the limit of this session's next turns on this provider."""
        _accepted_tokens[self._cache_key] = self.input_tokens

    def check_prompt_size(self, prompt_tokens: int) -> None:
        """Raise TooLarge if a prompt of `prompt_tokens` alone exceeds the window."""
        if prompt_tokens > self._context_tokens * ESTIMATE_TOLERANCE:
            raise TooLarge("The prompt is longer than the model's window. Shorten it, or choose a larger model.")

    def truncate_memories(self, contents: Sequence[str]) -> Iterator[str]:
        """Yield `contents` truncated to equal shares of `recall_tokens`. The first get what short ones leave unused."""
        share_bytes = self.recall_tokens * BYTES_PER_TOKEN // max(len(contents), 1)
        spare_bytes = sum(max(share_bytes - len(content.encode()), 0) for content in contents)
        for content in contents:
            truncated = truncate_text(content, share_bytes + spare_bytes)
            spare_bytes = max(spare_bytes - max(len(truncated.encode()) - share_bytes, 0), 0)
            yield truncated

    def truncate_event_data(self, data: Any, event_count: int) -> Any:
        """Return `data`, or its truncated JSON, so that `event_count` events take an eighth of the input at most."""
        text = msgspec.json.encode(data).decode()
        truncated = truncate_text(text, self.input_tokens * BYTES_PER_TOKEN // (8 * event_count))
        return data if truncated == text else truncated
