"""Convert the result of an MCP tool to the result of an op."""

import json
from collections.abc import Iterator
from typing import Any

from mcp.types import CallToolResult

from agents.mcp.connections import build_tool_error


def convert_result(result: CallToolResult) -> Any:
    """Return the text, the structured content, or both if the text says more. Raise `tool_failed` for an error."""
    text, structured = "\n".join(map(_get_text, result.content)), result.structured_content
    if result.is_error:
        raise build_tool_error(text)
    if structured is None:
        return text
    texts = [_get_text(block) for block in result.content if block.type not in ("image", "audio")]
    return structured if _is_serialization(texts, structured) else {"text": text, "structuredContent": structured}


def _get_text(block: Any) -> str:
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    part = block.resource if block.type == "resource" else block
    return str(getattr(part, "text", f"[{getattr(part, 'mime_type', None) or block.type} left out]"))


def _is_serialization(texts: list[str], structured: Any) -> bool:
    """Return whether `texts` only repeat `structured`.

    SDKs wrap a value that is no object under one key, such as `result`, and may send a list as one block for each item.
    """
    is_wrapper = isinstance(structured, dict) and structured.keys() in ({"result"}, {"content"})
    value = next(iter(structured.values())) if is_wrapper else structured
    if all(not text.strip() or _is_encoding(text, structured) or _is_encoding(text, value) for text in texts):
        return True
    items = list(_flatten_items(value))
    return len(items) == len(texts) and all(map(_is_encoding, texts, items, strict=True))


def _is_encoding(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except ValueError, RecursionError:
        return False


def _flatten_items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flatten_items(item)
    elif value is not None:
        yield value
