"""Parse a conversation from a ChatGPT export: a tree of messages, of which one path is the active branch."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from agents.services.transfer.records import Skip
from agents.services.transfer.sources.chats import (
    EMPTY_MESSAGE,
    NOT_TEXT,
    OTHER_BRANCH,
    Chat,
    SourceMessage,
    find_latest_leaf,
    get_path_to_leaf,
)
from agents.services.transfer.sources.times import parse_time_or_none
from conversation.models import Role

_TEXT_TYPES = (None, "text", "multimodal_text", "code")
# Private-use characters bracket references to search results that the export does not show.
_CITATION = re.compile("\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201")


class _Author(Struct):
    role: str | None = None


class _Content(Struct):
    content_type: str | None = None
    parts: list[Any] | None = None
    text: Any = None


class _Message(Struct):
    author: _Author | None = None
    content: _Content | None = None
    create_time: Any = None
    recipient: str | None = None
    metadata: dict[str, Any] | None = None


class _Node(Struct):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node | None] | None
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: Any = None
    update_time: Any = None
    current_node: str | None = None
    is_do_not_remember: bool | None = None


def parse_chat(item: dict[str, Any]) -> Chat:
    """Convert one item of a ChatGPT export to a `Chat`."""
    conversation = msgspec.convert(item, _Conversation)
    nodes = {key: node for key, node in (conversation.mapping or {}).items() if node}
    return Chat(
        "chatgpt",
        conversation.conversation_id or conversation.id,
        conversation.title,
        parse_time_or_none(conversation.create_time),
        parse_time_or_none(conversation.update_time),
        _parse_thread(nodes, conversation.current_node),
        uses_memory=not conversation.is_do_not_remember,
    )


def _parse_thread(nodes: dict[str, _Node], leaf: str | None) -> Iterator[SourceMessage | Skip]:
    """Yield the messages on the path to `leaf`, and a `Skip` for each message on another branch."""

    def get_created_at(key: str) -> datetime | None:
        message = nodes[key].message
        return parse_time_or_none(message and message.create_time)

    parents = {key: node.parent for key, node in nodes.items()}
    path = get_path_to_leaf(leaf if leaf in nodes else find_latest_leaf(parents, get_created_at), parents)
    for key in path:
        if message := nodes[key].message:
            yield from _parse_message(key, message)
    yield from (OTHER_BRANCH for key in nodes.keys() - path if nodes[key].message)


def _parse_message(key: str, message: _Message) -> Iterator[SourceMessage | Skip]:
    role, content = message.author and message.author.role, message.content or _Content()
    if (message.metadata or {}).get("is_visually_hidden_from_conversation"):
        yield Skip("hidden message")
    elif role not in (Role.USER, Role.ASSISTANT) or message.recipient not in (None, "all"):
        yield Skip("system or tool message")
    elif content.content_type not in _TEXT_TYPES:
        yield NOT_TEXT
    else:
        # An audio part is an object with its transcript in `text`.
        parts = [part.get("text", part) if isinstance(part, dict) else part for part in content.parts or [content.text]]
        non_text_parts = [NOT_TEXT for part in parts if part is not None and not isinstance(part, str)]
        yield from non_text_parts
        text = _CITATION.sub("", "\n".join(part for part in parts if part and isinstance(part, str)))
        if text.strip():
            yield SourceMessage(key, Role(role), text, parse_time_or_none(message.create_time))
        elif not non_text_parts:
            yield EMPTY_MESSAGE
