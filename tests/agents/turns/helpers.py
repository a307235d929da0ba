"""Assertions and database queries shared by the turn tests."""

import asyncio
from contextlib import contextmanager

import pytest

from conversation.db.connections import run_in_db
from conversation.errors import MatrixError
from conversation.models import Message

AGENTS_MOUNT = "system.agents"


@contextmanager
def assert_raises_code(code):
    """Assert that the block raises a `MatrixError` with the error code `code`."""
    with pytest.raises(MatrixError) as exc_info:
        yield exc_info
    assert exc_info.value.code == code, exc_info.value.message


async def load_transcript(session_id):
    """Return the session's stored messages as `(role, content)` pairs."""
    messages = Message.objects.filter(session__key=session_id).order_by("position")
    return await run_in_db(list, messages.values_list("role", "content"))


async def count_rows(model, **filters):
    """Return the number of `model` rows that match `filters`."""
    return await run_in_db(model.objects.filter(**filters).count)


async def wait_until(condition):
    """Poll `condition` on a database thread until it is truthy, and return its value. Time out after 30 s."""
    async with asyncio.timeout(30):
        while not (value := await run_in_db(condition)):
            await asyncio.sleep(0.01)
    return value


def get_input_messages(model_input):
    """Return the entries of `model_input` as `(role, content)` pairs."""
    return [(entry.role, entry.content) for entry in model_input.entries]


def get_tool_names(model_input):
    """Return the names of the tools in `model_input`."""
    return {tool.name for tool in model_input.tools}
