"""The stored form of an entry's parts: the `details` of a message row, and of a line in an export."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from conversation.entries import Entry, Part, ProviderData, Reasoning, Text, ToolCall, ToolResult


class Details(msgspec.Struct, omit_defaults=True):
    """The JSON value of `Message.details`."""

    # The last Text or ToolResult is stored without its text, which is the rest of the message's `content`.
    parts: tuple[Part, ...] = ()

    # Read from rows of schema 0001 and exports of format 1, which have no `parts`.
    calls: list[ToolCall] = []
    call_id: str = ""
    failed: bool = False
    opaque: ProviderData | None = None


def build_details(entry: Entry) -> Details | None:
    """Return what is stored beside the entry's `content`, or None for plain text."""
    return Details(_replace_last_text(entry.structured_parts, "")) if entry.structured_parts else None


def build_entry(role: str, content: str, details: Details | None) -> Entry:
    """Rebuild an entry from its stored `content` and `details`."""
    if details is None:
        return Entry(role, content)
    if not details.parts:
        return Entry.from_parts(role, _convert_unordered_fields(content, details))
    stored_length = sum(len(part.text) for part in details.parts if isinstance(part, Text | ToolResult))
    return Entry(role, content, _replace_last_text(details.parts, content[stored_length:]))


def _replace_last_text(parts: Sequence[Part], text: str) -> tuple[Part, ...]:
    for index in reversed(range(len(parts))):
        if isinstance(parts[index], Text | ToolResult):
            return (*parts[:index], replace(parts[index], text=text), *parts[index + 1 :])
    return (*parts, Text(text)) if text else tuple(parts)


def _convert_unordered_fields(content: str, details: Details) -> Iterator[Part]:
    if details.call_id:
        yield ToolResult(details.call_id, content, details.failed)
        return
    if details.opaque:
        yield from _convert_opaque_reasoning(details.opaque)
    if content:
        yield Text(content)
    yield from details.calls


def _convert_opaque_reasoning(opaque: ProviderData) -> Iterator[Reasoning]:
    if isinstance(text := opaque.fields.get("reasoning_content"), str):
        yield Reasoning(text, provider_data=ProviderData(opaque.model, {"field": "reasoning_content"}))
    blocks = opaque.fields.get("thinking")
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict):
            fields = {name: block[name] for name in ("signature", "data") if name in block}
            yield Reasoning(str(block.get("thinking", "")), provider_data=ProviderData(opaque.model, fields))
