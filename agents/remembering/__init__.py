"""Connects the `memory` app to turns, actors and the API. Unlike that app, it uses the registry and providers."""

from agents.remembering.turn import (
    MemoryExcerpt,
    RecallResult,
    learn_from_prompt,
    recall_memories,
    store_request_episode,
)

__all__ = ["MemoryExcerpt", "RecallResult", "learn_from_prompt", "recall_memories", "store_request_episode"]
