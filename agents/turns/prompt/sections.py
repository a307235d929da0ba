"""The content and order of a prompt's sections. `formats` renders them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import msgspec

Record = Mapping[str, Any]

PER_TURN_SECTIONS = frozenset({"time", "page", "memories", "plan", "events"})


@dataclass(frozen=True)
class PromptData:
    """The content of a model's input, apart from its tools and the transcript."""

    instructions: str
    actor_prompt: str = ""
    skills: Sequence[Record] = ()  # name, instructions, ops
    snapshot: Record | None = None  # mount, purpose, accepts, emits, skills, state, children
    summary: str = ""  # of the messages that no longer fit
    time: str = ""  # the user's date and time
    page_context: Record | None = None
    memories: Sequence[Record] = ()  # id, date, kind, content; best first
    plan: Record | None = None  # id, title, steps: [{text, done}]
    events: Sequence[Record] = ()  # at, source, name, data


@dataclass(frozen=True)
class Section:
    """One named part of a prompt, before it is rendered."""

    name: str
    content: Any  # JSON
    per_turn: bool  # it changes from turn to turn, so whatever follows it misses the provider's cache


def build_sections(prompt_data: PromptData) -> list[Section]:
    """Return the non-empty sections of `prompt_data`, in a fixed order."""
    skills = sorted(prompt_data.skills, key=itemgetter("name"))
    contents = {
        "instructions": prompt_data.instructions.strip(),
        "actor": prompt_data.actor_prompt.strip(),
        "skills": _pick_fields_from_all(skills, "name", "instructions", "ops"),
        "snapshot": prompt_data.snapshot and _build_snapshot_tree(prompt_data.snapshot),
        "summary": prompt_data.summary.strip(),
        "time": prompt_data.time,
        "page": _to_json_value(prompt_data.page_context),
        "memories": _pick_fields_from_all(prompt_data.memories, "id", "date", "kind", "content"),
        "plan": prompt_data.plan and _pick_fields(prompt_data.plan, "id", "title", "steps"),
        "events": _pick_fields_from_all(prompt_data.events, "at", "source", "name", "data"),
    }
    return [Section(name, content, name in PER_TURN_SECTIONS) for name, content in contents.items() if content]


def _to_json_value(value: Any) -> Any:
    # Sorted, because jsonb does not preserve key order. The hook is for lazy translations.
    return msgspec.to_builtins(value, str_keys=True, order="sorted", enc_hook=str)


def _pick_fields(source: Record, *fields: str) -> dict[str, Any]:
    """Return the non-empty `fields` of `source`, in that order."""
    values = _to_json_value([source.get(field) for field in fields])
    return {field: value for field, value in zip(fields, values, strict=True) if value not in (None, "", [], (), {})}


def _pick_fields_from_all(sources: Iterable[Record], *fields: str) -> list[dict[str, Any]]:
    return [_pick_fields(source, *fields) for source in sources]


def _build_snapshot_tree(snapshot: Record) -> dict[str, Any]:
    node = _pick_fields(snapshot, "mount", "purpose", "accepts", "emits", "skills", "state")
    if children := snapshot.get("children"):
        node["children"] = [_build_snapshot_tree(child) for child in children]
    return node
