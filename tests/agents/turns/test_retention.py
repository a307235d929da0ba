"""Pruning of rows that are older than `RETENTION_DAYS`."""

from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session as AuthSession
from django.db.models import F
from django.utils import timezone

from agents import retention
from agents.actors import Actor, op
from agents.dispatch.approvals import ApprovalPending
from agents.models import Approval, Event, OpRecord
from agents.testing.model import Call
from conversation.db.connections import run_in_db
from conversation.models import Request, Session
from tests.agents.turns.helpers import assert_raises_code, count_rows, load_transcript

LOG_MODELS = (Request, Approval, Event, OpRecord)


@pytest.fixture(autouse=True)
def shop(isolated_registry, override_matrix_settings):
    override_matrix_settings(RETENTION_DAYS=30)

    class Shop(Actor):
        mount = "shop"
        emits = ("sold",)

        @op
        def sell(self, ctx) -> None:
            self.emit("sold")

        @op(approval=True)
        def refund(self, ctx) -> None: ...


def age_rows_and_prune(days):
    """Backdate all rows by `days`, prune, and return the row count of each model in `LOG_MODELS`."""
    for model in (*LOG_MODELS, Session):
        column = "began_at" if model is OpRecord else "created_at"
        model.objects.update(**{column: F(column) - timedelta(days=days)})
    retention.prune_expired_rows()
    return [model.objects.count() for model in LOG_MODELS]


async def test_old_logs_are_pruned_and_the_transcript_is_kept(matrix, override_matrix_settings):
    matrix.model.follow([Call("shop__sell"), "Sold.", "Noted."])
    turn = await matrix.prompt("shop", "Sell it")
    with pytest.raises(ApprovalPending) as exc_info:
        await matrix.invoke("shop", "refund")
    await matrix.ended(await matrix.decide(exc_info.value.approval_id, approved=False))
    original_transcript = await load_transcript(turn.session_id)
    assert await run_in_db(age_rows_and_prune, 29) == [2, 1, 1, 1]
    override_matrix_settings(RETENTION_DAYS=0)
    assert await run_in_db(age_rows_and_prune, 2) == [2, 1, 1, 1]
    override_matrix_settings(RETENTION_DAYS=30)
    assert await run_in_db(age_rows_and_prune, 0) == [0, 0, 0, 0]
    assert await load_transcript(turn.session_id) == original_transcript


async def test_a_pending_approval_and_its_request_are_not_pruned(matrix):
    matrix.model.follow([Call("shop__refund"), "It waits."])
    await matrix.prompt("shop", "Refund it")
    with pytest.raises(ApprovalPending):
        await matrix.invoke("shop", "refund")
    assert await run_in_db(age_rows_and_prune, 31) == [1, 2, 0, 0]


async def test_a_pruned_request_id_cannot_be_reused_in_its_session(matrix):
    first = await matrix.prompt("shop", "One", request_id="once")
    await run_in_db(age_rows_and_prune, 31)
    with assert_raises_code("conflict"):
        await matrix.prompt("shop", "Two", request_id="once")
    for _ in range(2):
        await matrix.prompt("shop", "Three", request_id="new")
    assert [content for role, content in await load_transcript(first.session_id) if role == "user"] == ["One", "Three"]
    assert (await matrix.prompt("shop", "Two", request_id="once", new_session=True)).phase == "done"


async def test_the_standalone_site_deletes_expired_auth_sessions(matrix):
    for key, days in (("old", -1), ("live", 1)):
        await run_in_db(AuthSession.objects.create, session_key=key, expire_date=timezone.now() + timedelta(days=days))
    await run_in_db(retention.prune_expired_rows)
    assert (await count_rows(AuthSession), await count_rows(AuthSession, session_key="live")) == (1, 1)
