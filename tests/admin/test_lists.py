import csv
import io
import json

import pytest
from django.db import connection
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from agents.admin import changelist, export
from agents.admin.sessions import MessageAdmin
from benchmarks.admin_lists import LIST_PATHS
from benchmarks.admin_rows import populate_tables
from conversation import transcript
from conversation.db.connections import execute_sql
from conversation.entries import Entry, ProviderData, Reasoning, Text, ToolCall
from conversation.models import DailyUsage, Message, Request, Session
from memory.models import Memory
from tests.admin.support import create_request, create_row_per_model, get_admin_url, get_message_text

# The sign-in's session and user; then BEGIN, the time limit, the page and COMMIT.
QUERIES = 6
LOGGING_QUERIES = 2  # the reader's principal, and one INSERT
LOGGED = ("session", "request", "message", "memory", "plan", "approval")


def test_each_list_takes_a_fixed_number_of_queries(superuser_client):
    def counts():
        results = {}
        for path in LIST_PATHS:
            with CaptureQueriesContext(connection) as queries:
                assert "mx-title" in superuser_client.get_html(f"/admin/{path}")
            results[path] = len(queries)
        return results

    expected = {path: QUERIES + LOGGING_QUERIES * (path.split("/")[1] in LOGGED) for path in LIST_PATHS}
    populate_tables(execute_sql, 2)
    assert counts() == expected
    populate_tables(execute_sql, 300, start=2)
    assert counts() == expected


def test_paging_visits_every_row_once_in_both_directions(superuser_client):
    populate_tables(execute_sql, 120)
    pages, query = [], "?origin="
    while query:
        page_list = superuser_client.get(get_admin_url(Session) + query).context["cl"]
        pages.append(page_list.result_list)
        query = page_list.older_url
    assert [row for page in pages for row in page] == list(Session.objects.order_by("-pk"))
    for earlier in reversed(pages[:-1]):
        page_list = superuser_client.get(get_admin_url(Session) + page_list.newer_url).context["cl"]
        assert page_list.result_list == earlier
    assert not page_list.newer_url


def test_sessions_are_filtered_and_searched(owner, outsider, superuser_client):
    lamp, desk = (create_row_per_model(*sample)["session"] for sample in ((owner, "my lamp"), (outsider, "my desk")))
    Session.objects.update(title="Untitled")
    create_request(desk, status="running")
    assert superuser_client.list_rows(Session, q="LAMP my") == superuser_client.list_rows(Session, q=lamp.key) == [lamp]
    assert (
        superuser_client.list_rows(Session, user="outsider")
        == superuser_client.list_rows(Session, state="running")
        == [desk]
    )
    assert (
        superuser_client.list_rows(Session, user="outsider", q=lamp.key)
        == superuser_client.list_rows(Session, origin="agent")
        == []
    )
    assert superuser_client.list_rows(Session, actor="assistant", period="last hour") == [desk, lamp]


def test_requests_are_filtered_by_feedback_and_error(owner, superuser_client):
    session = create_row_per_model(owner, "Hello")["session"]
    disliked, failed = (
        create_request(session, feedback=-1),
        create_request(session, status="error", error_code="step_limit"),
    )
    assert superuser_client.list_rows(Request, feedback="unhelpful") == [disliked]
    assert (
        superuser_client.list_rows(Request, status="error")
        == superuser_client.list_rows(Request, error="step_limit")
        == [failed]
    )
    assert superuser_client.list_rows(Request, q=failed.trace_id) == [failed]
    assert [row["request"] for row in superuser_client.export_csv(Request, "?feedback=unhelpful")] == [disliked.key]


def test_odd_input_breaks_no_list(owner, superuser_client):
    session = create_row_per_model(owner, "Hello")["session"]
    for value in ("a\x00b", "9" * 30, "-1", "%_\\", " ", "²"):
        for model, names in {
            Request: ("q", "user", "status", "session", "before", "after", "o", "p"),
            Memory: ("q", "state"),
            Session: ("q",),
            DailyUsage: ("day",),
        }.items():
            for name in names:
                assert superuser_client.get(get_admin_url(model), {name: value}, follow=True).status_code == 200
        assert "Hello" in superuser_client.get_html(get_admin_url(Session, "change", session.pk), until=value)
    assert superuser_client.get(get_admin_url(Session, "change", "9" * 30)).status_code == 404


def test_a_slow_search_is_given_up_with_advice(owner, superuser_client, monkeypatch):
    create_row_per_model(owner, "Hello")
    slow = Message.objects.annotate(slept=RawSQL("pg_sleep(60)::text", []))
    monkeypatch.setattr(MessageAdmin, "get_queryset", lambda *_: slow)
    monkeypatch.setattr(changelist, "STATEMENT_TIMEOUT_MS", 20)
    assert "That search took too long." in superuser_client.get_html(get_admin_url(Message))


@pytest.mark.parametrize("model", [Session, Message, Memory])
def test_an_exported_formula_is_text(owner, superuser_client, model):
    create_row_per_model(owner, '=HYPERLINK("x","é")\n,2')
    [row] = superuser_client.export_csv(model)
    assert (row["user"], row["content"]) == ("owner", '\'=HYPERLINK("x","é")\n,2')


@given(st.lists(st.text("=+-@＝ \t\r\n\"',;a1"), min_size=1, max_size=4))
def test_no_cell_opens_as_a_formula_and_none_loses_text(texts):
    written = export.create_csv_response("rows", ["text"], iter([tuple(texts)])).content.decode("utf-8-sig")
    _, cells = csv.reader(io.StringIO(written, newline=""))
    for cell, text in zip(cells, texts, strict=True):
        assert cell in (text, f"'{text}")
        assert cell.lstrip()[:1] not in set("=+-@＝")


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CHARACTERS"])
def test_an_export_past_a_limit_is_refused_whole(owner, outsider, superuser_client, monkeypatch, limit):
    rows = [create_row_per_model(sample, "Hello")["message"] for sample in (owner, outsider)]
    monkeypatch.setattr(export, limit, 1)
    assert "Narrow the list" in get_message_text(superuser_client.run_action("export", *rows))
    assert superuser_client.get_access_log() == []


@pytest.mark.parametrize("model", [Session, Message])
def test_tool_calls_are_exported_from_both_stored_forms(owner, superuser_client, model):
    session = Session.objects.create(principal=owner, key="chat", target_key="assistant")
    calls = [{"id": f"call_{index}", "name": "find", "arguments": '{"number": 7}'} for index in (2, 1)]
    signature = ProviderData("scripted", {"signature": "signed"})
    typed_calls = [ToolCall(**call, provider_data=signature) for call in calls]
    entries = [
        Entry.from_parts("assistant", [Reasoning("Hm."), Text("typed"), *typed_calls]),
        Entry.from_parts("assistant", [Reasoning("Hm."), Text("no calls")]),
        Entry("assistant", "plain"),
        Entry("assistant", "schema 0001"),
    ]
    *_, released = transcript.append_messages(session, [transcript.NewMessage(entry, "request") for entry in entries])
    execute_sql(
        "UPDATE matrix_conversation_message SET details = %s WHERE id = %s", [json.dumps({"calls": calls}), released.pk]
    )
    exported = {row["content"]: json.loads(row["tool calls"] or "null") for row in superuser_client.export_csv(model)}
    assert exported == {"typed": calls, "no calls": None, "plain": None, "schema 0001": calls}


@pytest.mark.parametrize("model", [Request, DailyUsage])
def test_cached_tokens_and_a_negative_saving_are_exported(owner, superuser_client, model):
    create_row_per_model(owner, "Hello")
    model.objects.update(cached_tokens=8, cache_saving=-0.25)
    [row] = superuser_client.export_csv(model)
    assert (row["cached tokens"], row["cache saving"]) == ("8", "-0.25")


def test_daily_usage_lists_cached_tokens_and_a_negative_saving(owner, superuser_client):
    create_row_per_model(owner, "Hello")
    DailyUsage.objects.update(cached_tokens=7654, cache_saving=-1.5)
    page = superuser_client.get_html(get_admin_url(DailyUsage))
    assert "7,654" in page and "-$1.50<" in page
