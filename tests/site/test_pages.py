import re
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import User
from django.db.models import F

from matrix_site import first_run

PASSWORD = "correct horse battery"


@pytest.fixture
def link(db):
    return re.search(r"http://testserver(\S+)", first_run.build_setup_invitation("http://testserver"))[1]


def sign_up(client, link, name, password=PASSWORD):
    return client.post(link, {"username": name, "password1": password, "password2": password})


def test_the_link_makes_one_administrator_and_signs_them_in(client, link):
    assert sign_up(client, link, "ada").status_code == 302
    assert client.get("/admin/").status_code == 200
    assert sign_up(client, link, "eve").status_code == 404
    assert client.get(link).status_code == 404
    assert list(User.objects.values_list("username", "is_superuser")) == [("ada", True)]
    assert first_run.build_setup_invitation("http://testserver") == ""


def test_a_weak_password_is_refused_and_the_link_stays_open(client, link):
    assert "too common" in sign_up(client, link, "ada", "password1").text
    assert not User.objects.exists()
    assert client.get(link).status_code == 200


def test_an_altered_or_old_link_is_closed(client, link, monkeypatch):
    assert sign_up(client, link[:-3] + "/", "eve").status_code == 404
    monkeypatch.setattr(first_run, "LINK_LIFETIME", timedelta(seconds=-1))
    assert sign_up(client, link, "eve").status_code == 404
    assert not User.objects.exists()


def test_an_administrator_without_a_password_does_not_close_the_link(client, link):
    User.objects.create_superuser("script")
    assert client.get(link).status_code == 200


@pytest.mark.parametrize("path", ["/accounts/login/", "/admin/login/", "/api/v1/docs", "/no-such-page"])
def test_every_page_has_a_strict_policy(client, db, path):
    policy = client.get(path)["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy


def test_static_files_need_no_collecting(client):
    assert client.get("/static/admin/css/base.css")["Content-Type"].startswith("text/css")


def test_pages_follow_the_browsers_language(client, db):
    assert "Passwort" in client.get("/admin/login/", headers={"Accept-Language": "de"}).text


@pytest.mark.parametrize("behind_proxy", [False, True])
def test_guessing_locks_out_that_name_at_that_address_only(client, db, settings, behind_proxy):
    def attempt_login(password, address, claimed="192.0.2.99"):
        forwarded = f"{claimed}, {address}" if behind_proxy else claimed
        return client.post(
            "/accounts/login/",
            {"username": "ada", "password": password},
            headers={"X-Forwarded-For": forwarded},
            REMOTE_ADDR="127.0.0.1" if behind_proxy else address,
        )

    settings.AXES_ENABLED = True
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if behind_proxy else None
    User.objects.create_user("ada", password=PASSWORD)
    statuses = [attempt_login("guess", "192.0.2.1", claimed=f"198.51.100.{n}").status_code for n in range(10)]
    assert statuses == [200] * 9 + [429]
    assert "Too many attempts" in attempt_login(PASSWORD, "192.0.2.1").text
    assert attempt_login(PASSWORD, "192.0.2.2").status_code == 302
    for minutes, status in ((14, 429), (2, 302)):  # a try during the pause does not prolong it
        AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=minutes))
        assert attempt_login(PASSWORD, "192.0.2.1").status_code == status
