from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from agents.admin import metrics
from agents.admin.charts import Chart, Series
from agents.admin.dashboard import Dashboard
from benchmarks.admin_rows import populate_tables
from conversation.db.connections import execute_sql
from conversation.models import Request, Session
from tests.admin.support import create_request, get_admin_url


def test_the_figures_count_the_chosen_period(owner, superuser_client):
    session, now = Session.objects.create(principal=owner, key="chat", target_key="assistant"), timezone.now()

    def turn(hours_ago, seconds, **fields):
        began = now - timedelta(hours=hours_ago)
        usage = {"input_tokens": 100, "output_tokens": 20, "cost": 0.5, "cached_tokens": 60, "cache_saving": 0.25}
        create_request(session, created_at=began, finished_at=began + timedelta(seconds=seconds), **usage | fields)

    turn(30, 60)
    turn(5, 1, first_token_ms=200)
    turn(5, 3, feedback=-1)
    turn(5, 2)
    turn(3, 9, status="error", error_code="step_limit")
    create_request(session, status="running")
    page = superuser_client.get(get_admin_url(Dashboard)).context
    assert [tile[1] for tile in page["tiles"]] == ["5", "1", "2 s", "200 ms", "$2.00", "$1.00", "1"]
    assert page["tiles"][5][2] == "60% of input cached"
    assert [sum(series.values) for series in page["charts"][2].series] == [240, 160, 80]
    turns = page["charts"][0].series
    assert [[value for value in series.values if value] for series in turns] == [[3, 1], [1]]
    assert turns[1].values.index(1) - turns[0].values.index(3) == 2
    assert [code for code, *_ in page["errors"]] == ["step_limit"]
    assert [row.status for row, *_ in page["running"]] == ["running"]
    assert superuser_client.get(get_admin_url(Dashboard), {"window": "7d"}).context["sample"].turn_count == 6


def test_a_busy_period_is_estimated_from_a_bounded_sample(superuser_client, monkeypatch):
    populate_tables(execute_sql, 2000)
    execute_sql(
        "UPDATE matrix_conversation_request SET status = 'error' WHERE mod(id, 2) = 0"
    )  # in step with the stride
    monkeypatch.setattr(metrics, "MAX_SAMPLE_SIZE", 500)
    sample = metrics.sample_requests(Request.objects.all(), timezone.now() - timedelta(days=31))
    assert (len(sample.rows), sample.turn_count, sample.tokens) == (500, 2000, 2000 * 1500)
    assert sample.error_count == pytest.approx(1000, rel=0.15)
    assert "Estimated from one request in every 4." in superuser_client.get_html(get_admin_url(Dashboard), window="30d")


def test_the_index_shows_the_dashboard_to_those_who_may_see_it(create_staff):
    assert "Median turn" in create_staff("view_dailyusage").get_html("/admin/")
    page = create_staff("view_session").get_html("/admin/")
    assert "Median turn" not in page
    assert get_admin_url(Session) in page


@given(st.lists(st.tuples(*[st.just(0) | st.floats(1e-6, 1e12)] * 2), min_size=1, max_size=30))
def test_bars_stay_inside_the_plot_and_the_tallest_fills_half_of_it(columns):
    series = [Series("", "", values) for values in zip(*columns, strict=True)]
    bars = Chart("", [""] * len(columns), series, str).bars
    tops = [float(bar["y"].removesuffix("%")) for bar in bars]
    assert len(bars) == sum(map(bool, sum(columns, ())))
    assert not bars or 0 <= min(tops) <= 50
