"""Rebuilds the input of a model call from the record that `agents.turns.prompt.record` stores."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from agents.admin import transcript
from agents.core.registry import registry
from agents.policy.profiles import get_profile
from agents.turns.continuation import build_continuation
from agents.turns.prompt.formats import DEFAULT_FORMAT, render_section
from agents.turns.prompt.sections import PER_TURN_SECTIONS, Section
from agents.turns.prompt.window import drop_repeated_prompts, sort_results_by_call
from conversation.errors import MatrixError
from conversation.frame_data import ContextRecord, StartedData
from conversation.frames import ActivityFrame
from conversation.models import Message, Request, Session
from conversation.text import estimate_tokens
from memory.models import Memory, State

SECTION_TITLES = {
    "actor": "Actor's prompt",
    "snapshot": "Actor snapshot",
    "summary": "Summary of earlier messages",
    "time": "Date and time",
    "page": "Page context",
    "plan": "Active plan",
    "events": "Recent events",
}


@dataclass(frozen=True)
class RecalledMemory:
    """A recalled memory, with its content at the time of the recall and any later change."""

    id: int
    score: float
    memory: Memory | None  # None if it was forgotten
    recalled_content: str = ""  # the content at the time of the recall
    change: str = ""  # "changed", "replaced", "forgotten", or empty if unchanged
    current_content: str = ""  # the current content, if changed or replaced


@dataclass(frozen=True)
class InputPart:
    """A prompt section or a group of messages in a model call's input."""

    name: str
    title: str
    tokens: int  # estimated
    text: str = ""
    items: Sequence[Any] = ()


def load_recalled_memories(started: ActivityFrame) -> list[RecalledMemory]:
    """Return the memories that the `started` frame lists, with their content at that time."""
    scores = {memory.id: memory.score for memory in started.get_data(StartedData).memories}
    memories_by_id = Memory.objects.exclude(state=State.FORGOTTEN).select_related("superseded_by").in_bulk(scores)
    current_ids = {memory.superseded_by_id or memory.pk for memory in memories_by_id.values() if memory.edited_at}
    versions = list(Memory.objects.filter(superseded_by__in=current_ids))
    recalled_at = datetime.fromtimestamp(started.ts / 1000, UTC) + timedelta(milliseconds=1)  # `ts` is rounded down
    return [
        _build_recalled_memory(recalled_at, pk, score, memories_by_id.get(pk), versions) for pk, score in scores.items()
    ]


def _build_recalled_memory(
    recalled_at: datetime, pk: int, score: float, memory: Memory | None, versions: list[Memory]
) -> RecalledMemory:
    if memory is None:
        return RecalledMemory(pk, score, None, change="forgotten")
    current, past_content, change = memory.superseded_by or memory, memory.content, ""
    if memory.edited_at and memory.edited_at > recalled_at:
        earlier_versions = [
            version
            for version in versions
            if version.superseded_by_id == current.pk
            and version.pk > pk
            and memory.created_at <= version.created_at <= recalled_at
        ]
        past_content = max(earlier_versions, key=lambda version: version.created_at).content if earlier_versions else ""
        change = "changed"
    if memory.superseded_by:
        change = "replaced"
    return RecalledMemory(pk, score, memory, past_content, change, current.content if change else "")


def build_input_parts(
    request: Request, record: ContextRecord, memories: Sequence[RecalledMemory], continued_text: str
) -> list[InputPart]:
    """Return the input in the order that the model read it. `continued_text` is what a failed model had written."""
    sections = _load_sections(request.session, record, memories)
    late_sections = [section for section in sections if record.late and section.name in PER_TURN_SECTIONS]
    history, turn = _load_lines(request, record)
    return [
        *(section for section in sections if section not in late_sections),
        *_build_message_parts("history", "Earlier messages", history),
        *late_sections,
        *_build_message_parts("turn", "This turn", turn),
        *_build_message_parts("continuation", "Request to continue", _build_continuation_lines(continued_text)),
    ]


def _load_sections(session: Session, record: ContextRecord, memories: Sequence[RecalledMemory]) -> list[InputPart]:
    """Return the fixed sections, then the per-turn ones with the time first, then the tools."""
    states = dict(session.states.filter(key__in=record.states).values_list("key", "value"))
    texts = [pair for key in record.states for pair in json.loads(states.get(key, "[]"))]
    if record.time:
        texts.insert(0, ("time", render_section(Section("time", record.time, per_turn=True), _get_format(session))))
    sections = [_build_section_part(name, text, memories) for name, text in texts]
    return sorted(sections, key=lambda section: (section.name == "tools", section.name in PER_TURN_SECTIONS))


def _get_format(session: Session) -> str:
    """Return the prompt format of the session's profile, or the default if its actor or profile is gone."""
    try:
        return get_profile(registry.get(session.target_key), session.profile_key).format
    except MatrixError:
        return DEFAULT_FORMAT


def _load_lines(request: Request, record: ContextRecord) -> tuple[list[transcript.Line], list[transcript.Line]]:
    """Return the messages that were sent from earlier turns, and those from `request` itself."""
    messages = request.session.messages.filter(position__gt=record.after).order_by("position")
    lines = transcript.build_lines(messages[: record.messages])
    lines_by_entry = {id(line.entry): line for line in lines}
    entries = sort_results_by_call([line.entry for line in lines])
    turn_start = sum(line.message.request_key != request.key for line in lines)
    history, turn = entries[:turn_start], entries[turn_start:]
    if turn and record.time:  # a record without `time` is from a version that sent repeated prompts
        history = drop_repeated_prompts([*history, turn[0]])[:-1]
    return [lines_by_entry[id(entry)] for entry in history], [lines_by_entry[id(entry)] for entry in turn]


def _build_continuation_lines(continued_text: str) -> list[transcript.Line]:
    """Return the messages that ask a fallback to continue from `continued_text`, which no transcript holds."""
    entries = build_continuation(continued_text) if continued_text else []
    return [transcript.Line(Message(role=entry.role, content=entry.content), entry, "") for entry in entries]


def _build_section_part(name: str, text: str | None, memories: Sequence[RecalledMemory]) -> InputPart:
    title = SECTION_TITLES.get(name, name.capitalize())
    if text is None:
        return InputPart(
            name, title, sum(estimate_tokens(memory.recalled_content) for memory in memories), items=memories
        )
    if name == "tools":
        return InputPart(name, title, estimate_tokens(text), items=json.loads(text))
    return InputPart(name, title, estimate_tokens(text), text)


def _build_message_parts(name: str, title: str, lines: list[transcript.Line]) -> list[InputPart]:
    return [InputPart(name, title, sum(line.entry.tokens for line in lines), items=lines)] if lines else []
