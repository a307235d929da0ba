"""Builders for synthetic items in other products' export formats, and helpers that run imports and exports."""

import io
import json
import zipfile

from agents.services.transfer.destination import ImportDestination
from agents.services.transfer.exporter import write_export
from agents.services.transfer.importer import ImportJob
from conversation.models import Message
from memory.models import Memory

NOON_TIMESTAMP = 1772366400.0  # 2026-03-01T12:00Z
MEM0_ID = "0b1f6a52-77c3-4e0e-9d53-1c2a8f40e6b1"


def build_gpt_message(role, *parts, content_type="text", **fields):
    """Build a message in ChatGPT's export format."""
    content = {"content_type": content_type, "parts": list(parts)}
    return {"author": {"role": role}, "content": content, "create_time": NOON_TIMESTAMP, "recipient": "all", **fields}


def build_gpt_chat(*messages, id="c1", **fields):
    """Build a ChatGPT conversation with one branch. Strings alternate between the user and the assistant."""
    mapping = {"n0": {"parent": None, "message": None}}
    for number, message in enumerate(messages, 1):
        if isinstance(message, str):
            message = build_gpt_message(
                "user" if number % 2 else "assistant", message, create_time=NOON_TIMESTAMP + number
            )
        mapping[f"n{number}"] = {"parent": f"n{number - 1}", "message": message}
    chat = {"id": id, "title": "Kettles", "create_time": NOON_TIMESTAMP, "current_node": f"n{len(messages)}"}
    return {**chat, "mapping": mapping, **fields}


def build_claude_message(uuid, sender, text, parent=None, **fields):
    """Build a message in Claude's export format."""
    message = {"uuid": uuid, "sender": sender, "text": text, "created_at": "2026-03-01T12:00:00.000000Z"}
    return {**message, "parent_message_uuid": parent, "content": [{"type": "text", "text": text}], **fields}


def build_claude_chat(*messages, **fields):
    """Build a conversation in Claude's export format."""
    return {"uuid": "k1", "name": "", "created_at": "2026-03-01T11:00:00Z", "chat_messages": list(messages), **fields}


def build_mem0_item(memory, id=MEM0_ID, **fields):
    """Build a memory in Mem0's export format."""
    return {"id": id, "memory": memory, "metadata": None, "created_at": "2026-03-01T04:00:00-08:00", **fields}


def encode_content(content):
    """Return `content` as bytes, serializing it as JSON unless it is already text or bytes."""
    if isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def build_zip(files):
    """Return the bytes of a zip archive of `files`, which maps names to contents."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, encode_content(content))
    return buffer.getvalue()


def build_import_job(principal, content, target="", source_user="", by_operator=True):
    """Build a job that imports `content` from a file named `sample`."""
    destination = ImportDestination(principal, target, by_operator=by_operator)
    return ImportJob(io.BytesIO(encode_content(content)), "sample", destination, source_user)


def run_import(principal, content, **options):
    """Import `content` for `principal`, and return the report."""
    return build_import_job(principal, content, **options).run()


def run_export(principal):
    """Return the principal's export as bytes."""
    write_export(principal, buffer := io.BytesIO())
    return buffer.getvalue()


def load_transcript(principal):
    """Return the contents of the principal's messages, ordered by session and position."""
    messages = Message.objects.filter(session__principal=principal).order_by("session", "position")
    return list(messages.values_list("content", flat=True))


def load_current_memories(principal):
    """Return the contents of the principal's current memories, in insertion order."""
    memories = Memory.objects.filter(principal=principal, state="current").order_by("pk")
    return list(memories.values_list("content", flat=True))
