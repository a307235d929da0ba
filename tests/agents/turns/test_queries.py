"""The number of SQL queries for a turn and for an API page, which must not grow with the stored data."""

import re
from contextlib import contextmanager

import pytest
from django.db.backends.utils import CursorWrapper
from django.test import Client

from agents.actors import Actor, op
from agents.core.threads import run_sync
from agents.testing.model import Call

# Queries from periodic timers, and frame log commits, whose number depends on token timing.
IGNORED_STATEMENTS = re.compile(r"AS abandoned|EXCEPT|WITH held|storedprofile|dailybudget|pg_backend_pid|DISCARD PLANS")


@pytest.fixture
def assert_query_count(monkeypatch):
    """Return a context manager that asserts how many queries its block runs, on all threads."""
    statements, execute = [], CursorWrapper._execute

    def record_and_execute(self, statement, *args):
        if not IGNORED_STATEMENTS.search(statement):
            statements.append(statement)
        return execute(self, statement, *args)

    @contextmanager
    def assert_count(expected_count):
        statements.clear()
        yield
        assert len(statements) == expected_count, "\n".join(statements)

    monkeypatch.setattr(CursorWrapper, "_execute", record_and_execute)
    return assert_count


@pytest.mark.parametrize("earlier_turn_count", [1, 12])
async def test_a_turn_runs_a_constant_number_of_queries(
    matrix, plain_actor, assert_query_count, override_matrix_settings, earlier_turn_count
):
    override_matrix_settings(EXTRACT_FACTS=False)
    type("Clerk", (Actor,), {"mount": "plain.clerk", "look": op(name="look")(lambda self, ctx: 1)})

    async def run_turn(target, session_id):
        await matrix.invoke(target, "$prompt", prompt="Hello there", sessionId=session_id, blocking=True)

    for number in range(earlier_turn_count):
        await run_turn("plain", "s")
        await run_turn("assistant", f"a{number}")
    # The caller's principal; admission's rate, session, open turns and request; the history.
    with assert_query_count(6):
        await run_turn("plain", "s")
    matrix.model.follow([Call("plain_clerk__look"), "Done.", "OK."])
    with assert_query_count(6 + 2):  # the op's begin and end
        await run_turn("plain", "s")
    await run_turn("assistant", "new")
    matrix.model.follow(["OK."])
    with assert_query_count(6 + 4):  # the plan, the search, its best matches, and the episode
        await run_turn("assistant", "new")


@pytest.mark.parametrize("turn_count", [2, 12])
async def test_an_api_page_runs_a_constant_number_of_queries(matrix, plain_actor, assert_query_count, turn_count):
    for number in range(turn_count):
        await matrix.prompt("plain", "Hi", session_id="s")
        await matrix.prompt("plain", "Hi", session_id=f"s{number}")
    http_client = Client()
    await run_sync(http_client.force_login, matrix.user, "django.contrib.auth.backends.ModelBackend")
    auth_query_count = 3  # the cookie's session, its user and their principal
    for path, query_count in {"sessions": 1, "sessions/s/messages": 3, "sessions/s/turns": 7}.items():
        with assert_query_count(auth_query_count + query_count):
            assert (await run_sync(http_client.get, f"/api/v1/{path}")).status_code == 200
