"""Parse a conversation from a Claude export: a list of messages, which have parent ids in newer exports."""

from collections.abc import Iterator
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

_ROLES = {"human": Role.USER, "assistant": Role.ASSISTANT}


class _Block(Struct):
    type: str | None = None
    text: str | None = None


class _Attachment(Struct):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(Struct):
    uuid: str | None = None
    parent_message_uuid: str | None = None
    sender: str | None = None
    created_at: Any = None
    text: str | None = None
    content: list[_Block | None] | None = None
    attachments: list[_Attachment] | None = None
    files: list[Any] | None = None


class _Conversation(Struct):
    chat_messages: list[_Message | None] | None
    uuid: str | None = None
    name: str | None = None
    created_at: Any = None
    updated_at: Any = None
    current_leaf_message_uuid: str | None = None


def parse_chat(item: dict[str, Any]) -> Chat:
    """Convert one item of a Claude export to a `Chat`."""
    conversation = msgspec.convert(item, _Conversation)
    messages = {
        message.uuid or str(index): message for index, message in enumerate(conversation.chat_messages or ()) if message
    }
    times = parse_time_or_none(conversation.created_at), parse_time_or_none(conversation.updated_at)
    return Chat(
        "claude",
        conversation.uuid,
        conversation.name,
        *times,
        _parse_thread(messages, conversation.current_leaf_message_uuid),
    )


def _parse_thread(messages: dict[str, _Message], leaf: str | None) -> Iterator[SourceMessage | Skip]:
    """Yield the messages on the path to `leaf`, or all of them in order if they have no parent ids."""
    path = list(messages)
    if any(message.parent_message_uuid in messages for message in messages.values()):
        parents = {key: message.parent_message_uuid for key, message in messages.items()}
        if leaf not in messages:
            leaf = find_latest_leaf(parents, lambda key: parse_time_or_none(messages[key].created_at))
        path = get_path_to_leaf(leaf, parents)
    for key in path:
        yield from _parse_message(key, messages[key])
    yield from [OTHER_BRANCH] * (len(messages) - len(path))


def _parse_message(key: str, message: _Message) -> Iterator[SourceMessage | Skip]:
    if message.sender not in _ROLES:
        yield Skip("system or tool message")
        return
    blocks, attachments = [block for block in message.content or () if block], message.attachments or []
    # Prefer the blocks, because `message.text` repeats them with reasoning and placeholders mixed in.
    texts = [block.text for block in blocks if block.type == "text" and block.text]
    non_text_count = sum(block.type != "text" for block in blocks)
    text = "\n\n".join(texts) if texts or non_text_count else message.text or ""
    attachment_texts = [
        f"[Attachment: {attachment.file_name or 'pasted text'}]\n{attachment.extracted_content}"
        for attachment in attachments
        if attachment.extracted_content
    ]
    non_text_count += len(message.files or ()) + len(attachments) - len(attachment_texts)
    yield from [NOT_TEXT] * non_text_count
    if text.strip() or attachment_texts:
        yield SourceMessage(
            key, _ROLES[message.sender], text, parse_time_or_none(message.created_at), "\n\n".join(attachment_texts)
        )
    elif not non_text_count:
        yield EMPTY_MESSAGE
