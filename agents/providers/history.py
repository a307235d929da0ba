"""Reshape a transcript so that the strictest provider accepts it, whichever provider wrote it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from agents.providers.base import ModelInput
from conversation.entries import Entry, Part, Text, ToolCall

LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # OpenAI's length, Anthropic's alphabet
MAX_NAME_LENGTH = 64  # the providers' limit for a tool name
LEGAL_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_NAME_LENGTH}}}")
OPENING = "(The conversation begins.)"
CONTINUE = "(Continue.)"
_get_structured_parts = attrgetter("structured_parts")


def normalize_history(model_input: ModelInput) -> list[Entry]:
    """Return entries that start with the user, alternate, are never blank, and end with something to answer."""
    entries = model_input.entries
    if any(map(_get_structured_parts, entries)):
        entries = list(_sanitize_calls(entries) if model_input.tools else _convert_calls_to_text(entries))
    normalized: list[Entry] = []
    last_role = ""
    for entry in entries:
        role = entry.role
        if role == "system":
            entry, role = Entry("user", entry.content), "user"
        if role == "tool":
            normalized.append(entry)
        elif (not entry.content or entry.content.isspace()) and not entry.calls:
            continue
        elif role == last_role:
            normalized[-1] = Entry.from_parts(role, [Text(f"{normalized[-1].content}\n\n"), *entry.parts])
        else:
            normalized.append(entry)
        last_role = role
    if not normalized or normalized[0].role != "user":
        normalized.insert(0, Entry("user", OPENING))
    if last_role == "assistant":
        normalized.append(Entry("user", CONTINUE))
    return normalized


def find_turn_start(entries: Sequence[Entry]) -> int:
    """Return the index of the last user entry in a normalized history.

    That entry holds the per-turn sections, which the next turn omits. Only what precedes it is worth caching for long.
    """
    return next(index for index in reversed(range(len(entries))) if entries[index].role == "user")


def _sanitize_calls(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Give calls legal ids, names and arguments. An id depends only on earlier entries, so a cached prefix holds."""
    used_ids: set[str] = set()
    new_ids: dict[str, list[str]] = {}

    def sanitize_part(part: Part) -> Part:
        if not isinstance(part, ToolCall):
            return part
        call_id = claim_id(part.id, used_ids, f"call_{len(used_ids)}")
        new_ids.setdefault(part.id, []).append(call_id)
        return replace(part, id=call_id, name=sanitize_tool_name(part.name), arguments=_ensure_object(part.arguments))

    for entry in entries:
        if not entry.structured_parts:
            yield entry
        elif result := entry.result:
            unanswered = new_ids.get(result.call_id) or [result.call_id]
            yield Entry.from_parts(entry.role, [replace(result, call_id=unanswered.pop(0))])
        else:
            new_ids.clear()
            yield replace(entry, structured_parts=tuple(map(sanitize_part, entry.parts)))


def _convert_calls_to_text(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Describe calls in text: some servers refuse, and some templates drop, tool messages when no tool is offered."""
    calls: dict[str, ToolCall] = {}
    for entry in entries:
        if entry.calls:
            calls.update((call.id, call) for call in entry.calls)
            yield Entry(entry.role, entry.content)
        elif entry.role != "tool":
            yield entry
        elif entry.result and (call := calls.get(entry.result.call_id)):
            yield Entry("user", f"(The tool {call.name}, given {call.arguments}, answered: {entry.content})")


def claim_id(preferred_id: str, used_ids: set[str], fallback_id: str) -> str:
    """Return a legal call id that is not in `used_ids`, and add it to them."""
    call_id = preferred_id if LEGAL_ID.fullmatch(preferred_id) and preferred_id not in used_ids else fallback_id
    while call_id in used_ids:
        call_id += "x"
    used_ids.add(call_id)
    return call_id


def sanitize_tool_name(name: str) -> str:
    """Return `name` within the providers' alphabet and length."""
    return name if LEGAL_NAME.fullmatch(name) else replace_illegal_characters(name)[:MAX_NAME_LENGTH] or "unnamed"


def replace_illegal_characters(name: str) -> str:
    """Return `name` with an underscore for each character that providers refuse in a tool name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def is_json_object(arguments: str) -> bool:
    """Return whether `arguments` is the JSON of an object."""
    try:
        return isinstance(msgspec.json.decode(arguments), dict)
    except ValueError, RecursionError:
        return False


def _ensure_object(arguments: str) -> str:
    return arguments if is_json_object(arguments) else msgspec.json.encode({"invalid_json": arguments}).decode()
