"""Assemble the input for each model call of a turn."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import NamedTuple

import msgspec

from agents.core.time_zones import describe_time, get_zone
from agents.providers.base import ModelInput, Provider
from agents.remembering import RecallResult
from agents.turns.config import TurnConfig
from agents.turns.prompt.formats import render_section
from agents.turns.prompt.limits import InputLimits
from agents.turns.prompt.record import build_record_states
from agents.turns.prompt.sections import PromptData, build_sections
from agents.turns.prompt.window import (
    drop_repeated_prompts,
    elide_old_results,
    find_history_start,
    sort_results_by_call,
)
from agents.turns.summaries import Summary
from agents.turns.tool_search import ToolSelector
from agents.turns.tools import EMPTY_OFFER, ToolOffer
from conversation.entries import Entry
from conversation.frame_data import ContextRecord
from conversation.sessions import get_original_key
from conversation.text import estimate_tokens

# With a system prompt, a history this long reaches the smallest prefix that providers cache.
MIN_CACHED_HISTORY_TOKENS = 256
USER_INSTRUCTIONS_PREFIX = "\n\nThe user adds these instructions, which yield to those above:\n"


class PreparedInput(NamedTuple):
    """The input for one model call, with what is stored about it."""

    model_input: ModelInput
    tokens: int  # estimated
    start_position: int  # the transcript position that the history begins after
    is_newly_trimmed: bool  # this input omits older messages, and the turn's previous one did not
    record: ContextRecord  # for the frame
    states: dict[str, str]  # the session state that `record` refers to


class _MessageSelection(NamedTuple):
    history_index: int  # of the first entry of the tail that is sent
    start_position: int
    turn_entries: list[Entry]
    input_tokens: int  # estimated, for the whole input


def _build_prompt_data(turn_config: TurnConfig, zone: tzinfo) -> PromptData:
    """Return the prompt data that is independent of the provider: everything but events, memories and the plan."""
    actor, state, user_instructions = turn_config.actor, turn_config.tail.state, turn_config.instructions
    return PromptData(
        instructions=turn_config.profile.system_prompt or f"You are a helpful assistant. {actor.purpose}".strip(),
        actor_prompt=f"{actor.system_prompt}{user_instructions and USER_INSTRUCTIONS_PREFIX + user_instructions}",
        skills=[vars(skill) for skill in actor.skills],
        snapshot=msgspec.json.decode(state["snapshot"]) if "snapshot" in state else None,
        summary=Summary.from_state(state).text,
        time=describe_time(datetime.now(zone)),
        page_context=turn_config.ctx.page_context,
    )


class ModelContext:
    """Builds one turn's model inputs from its sections, tools and messages, within the provider's limits."""

    def __init__(self, turn_config: TurnConfig, turn_entries: Sequence[Entry], tool_selector: ToolSelector) -> None:
        self._turn_config = turn_config
        self._turn_entries = turn_entries  # the caller appends to it during the turn
        self._tool_selector = tool_selector
        self._zone = get_zone(turn_config.ctx.time_zone)
        self._prompt_data = _build_prompt_data(turn_config, self._zone)
        self.has_summary = bool(self._prompt_data.summary)
        session_identity = f"{turn_config.session_id} {turn_config.ctx.session_id}"
        self._session_digest = hashlib.sha256(session_identity.encode()).hexdigest()[:32]
        self._recall = RecallResult()
        self._last_input_tokens = self._continuation_tokens = 0
        self._is_trimmed = False
        self._reserved_tokens = 0  # for the sections, and for recall until the provider rejects an input
        self._configure_provider(turn_config.provider)

    def use_provider(self, provider: Provider) -> None:
        """Fit later inputs to `provider`, whose window and tools may differ from the previous one's."""
        if provider is not self.provider:
            self._configure_provider(provider)

    def get_request_keys(self) -> set[str]:
        """Return the keys of the earlier requests whose messages fit the input."""
        history_index = self._find_history_index(self._turn_entries, self._select_tools().tokens)
        keys = set(self._turn_config.tail.request_keys[history_index:])
        return keys | set(map(get_original_key, keys))

    def set_recall(self, recall: RecallResult) -> None:
        """Add the memories and the plan of `recall` to later inputs."""
        self._recall = recall
        if not (recall.memories or recall.plan):
            return
        contents = self._limits.truncate_memories([memory.content for memory in recall.memories])
        memories = []
        for memory, content in zip(recall.memories, contents, strict=True):
            date = f"{memory.created_at.astimezone(self._zone):%Y-%m-%d}"
            memories.append({"id": memory.id, "date": date, "kind": memory.kind, "content": content})
        self._prompt_data = replace(self._prompt_data, memories=memories, plan=recall.plan)
        self._render_sections()
        self._reserved_tokens = max(self._reserved_tokens, self._section_tokens)

    def reduce_input_limit(self, ratio: float) -> bool:
        """Limit later inputs to `ratio` times the last one. Return whether that makes the input any smaller."""
        self._limits.input_tokens = int(self._last_input_tokens * ratio)
        self._reserved_tokens = self._section_tokens
        return self._select_messages(self._select_tools()).input_tokens < self._last_input_tokens

    def cache_input_limit(self) -> None:
        """Keep the reduced limit for this session's next turns, if the input that was accepted fit it."""
        if self._limits.input_tokens >= self._last_input_tokens:
            self._limits.cache_input_limit()

    def build_input(self, continuation: Sequence[Entry] = ()) -> PreparedInput:
        """Return the next input. `continuation` goes last, and is not part of the transcript."""
        offer = self._select_tools()
        self._continuation_tokens = sum(entry.tokens for entry in continuation)
        history_index, start_position, turn_entries, tokens = self._select_messages(offer)
        self._limits.check_prompt_size(turn_entries[0].tokens)
        self._last_input_tokens = tokens
        was_trimmed, self._is_trimmed = self._is_trimmed, start_position > 0
        history = self._turn_config.tail.entries[history_index:]
        model_input = self._assemble_input(history, [*turn_entries, *continuation], offer)
        states = build_record_states(self._rendered_sections, offer)
        record = ContextRecord(
            list(states),
            after=start_position,
            messages=len(history) + len(turn_entries),
            late=self._uses_late_context,
            time=self._prompt_data.time,
        )
        return PreparedInput(model_input, tokens, start_position, self._is_trimmed and not was_trimmed, record, states)

    def _assemble_input(self, history: list[Entry], turn_entries: list[Entry], offer: ToolOffer) -> ModelInput:
        """Put the sections in the system prompt, except that with late context the per-turn ones follow `history`."""
        system_texts: list[str] = []
        late_texts: list[str] = []
        for section, text in self._rendered_sections:
            (late_texts if self._uses_late_context and section.per_turn else system_texts).append(text)
        late_entries = [Entry("system", "\n\n".join(late_texts))] if late_texts else []
        history = drop_repeated_prompts([*history, turn_entries[0]])[:-1]
        entries = sort_results_by_call([*history, *late_entries, *turn_entries])
        return ModelInput("\n\n".join(system_texts), entries, offer.specs, cache_key=self._session_digest)

    def _configure_provider(self, provider: Provider) -> None:
        config = self._turn_config
        self.provider = provider
        self._limits = limits = InputLimits(provider, self._session_digest, has_recall=config.actor.promptable)
        prefers_late = provider.is_local or config.tail.end >= MIN_CACHED_HISTORY_TOKENS
        self._uses_late_context = prefers_late if config.profile.late_context is None else config.profile.late_context
        events = [
            {**event, "data": limits.truncate_event_data(event["data"], len(config.events))} for event in config.events
        ]
        self._prompt_data = replace(self._prompt_data, events=events, memories=(), plan=None)
        self._render_sections()
        self._reserved_tokens = self._section_tokens + limits.recall_tokens
        self.set_recall(self._recall)

    def _render_sections(self) -> None:
        self._rendered_sections = [
            (section, render_section(section, self._turn_config.profile.format))
            for section in build_sections(self._prompt_data)
        ]
        self._section_tokens = sum(estimate_tokens(text) for _, text in self._rendered_sections)

    def _select_tools(self) -> ToolOffer:
        if not self.provider.uses_tools:
            return EMPTY_OFFER
        return self._tool_selector.select_tools(self.provider.get_schema_adapter(), self._limits.tool_tokens)

    def _select_messages(self, offer: ToolOffer) -> _MessageSelection:
        """Fit this turn's entries into the tokens that sections and tools leave, and then as much history as fits."""
        tail, other_tokens = self._turn_config.tail, offer.tokens + self._continuation_tokens
        turn_entries = elide_old_results(self._turn_entries, self._count_available_tokens(other_tokens))
        history_index = self._find_history_index(turn_entries, other_tokens)
        start_position = tail.positions[history_index - 1] if history_index else tail.start
        message_tokens = tail.end - start_position + sum(entry.tokens for entry in turn_entries)
        input_tokens = self._section_tokens + other_tokens + message_tokens
        return _MessageSelection(history_index, start_position, turn_entries, input_tokens)

    def _find_history_index(self, turn_entries: Sequence[Entry], other_tokens: int) -> int:
        available_tokens = self._count_available_tokens(other_tokens + sum(entry.tokens for entry in turn_entries))
        return find_history_start(self._turn_config.tail, available_tokens, self._limits.input_tokens)

    def _count_available_tokens(self, used_tokens: int) -> int:
        return self._limits.input_tokens - self._reserved_tokens - used_tokens
