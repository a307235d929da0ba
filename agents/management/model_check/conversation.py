"""An in-memory conversation, whose requests are laid out as those of a long session."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from agents.core.time_zones import describe_time
from agents.management.model_check.probe import ModelCall, Probe
from agents.providers.base import ModelInput, ToolSpec
from agents.turns.prompt.formats import render_section
from agents.turns.prompt.sections import PromptData, build_sections
from conversation.entries import Entry

INSTRUCTIONS = "You are a helpful assistant. Answer briefly."


class Conversation:
    def __init__(self, probe: Probe, history: Sequence[Entry] = (), tools: Sequence[ToolSpec] = ()) -> None:
        self._probe = probe
        self._history = list(history)
        self._tools = tools
        self._turn_entries: list[Entry] = []
        self._cache_key = secrets.token_hex(16)
        self._turn_time = datetime.now(UTC)

    async def send_prompt(self, prompt: str) -> ModelCall:
        """Start a turn with `prompt`. Its per-turn section differs from that of the previous turn."""
        self._history += self._turn_entries
        self._turn_entries = []
        self._turn_time += timedelta(minutes=1)
        return await self.send_entries([Entry("user", prompt)])

    async def send_entries(self, entries: Sequence[Entry]) -> ModelCall:
        """Add `entries` to the current turn, and then the model's reply."""
        self._turn_entries += entries
        call = await self._probe.call_model(self._build_input(), allows_truncation=True)
        self._turn_entries.append(call.reply.entry)
        return call

    def _build_input(self) -> ModelInput:
        all_sections = build_sections(PromptData(INSTRUCTIONS, time=describe_time(self._turn_time)))
        system = "\n\n".join(render_section(section) for section in all_sections if not section.per_turn)
        per_turn = "\n\n".join(render_section(section) for section in all_sections if section.per_turn)
        entries = [*self._history, Entry("system", per_turn), *self._turn_entries]
        return ModelInput(system, entries, self._tools, cache_key=self._cache_key)
