"""The output of the page views and template tags, tested without a browser or the site's middleware."""

import html
import re
import shutil
import subprocess

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.template import Context, RequestContext, Template

from agents.core import page_context
from conversation.errors import Invalid
from conversation.models import Origin, Session
from tests.e2e.chat_page import MARKUP
from tests.support.programs import require_program
from tests.support.server import ROOT

PAGES = ["/help/", "/help/new", "/help/chat/unknown", "/help/memories", "/help/account"]


@pytest.fixture(autouse=True)
def _use_host_settings(settings):
    settings.ROOT_URLCONF = "tests.e2e.chat_site.urls"
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if name.startswith("django.")]


@pytest.fixture
def authenticated_client(client, owner):
    client.force_login(owner.user, "django.contrib.auth.backends.ModelBackend")
    return client


def render_template(rf, user, source, **values):
    request = rf.get("/orders/1")
    request.user = user
    return Template("{% load matrix %}" + source).render(RequestContext(request, values))


@pytest.mark.parametrize("path", PAGES)
def test_page_redirects_an_anonymous_user_to_login_url(client, settings, path):
    settings.LOGIN_URL = "/shop/enter"
    assert client.get(path).url == f"/shop/enter?next={path}"


@pytest.mark.parametrize("path", PAGES)
def test_page_sets_a_strict_content_security_policy(authenticated_client, path):
    policy = authenticated_client.get(path)["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';" in policy


def test_content_security_policy_allows_the_static_url_host(authenticated_client, settings):
    settings.STATIC_URL = "https://files.example/static/"
    assert "script-src 'self' https://files.example;" in authenticated_client.get("/help/")["Content-Security-Policy"]


def test_chat_page_resumes_only_the_users_own_latest_session(authenticated_client, owner, outsider, owner_elsewhere):
    for principal, key, origin in [
        (owner, "older", Origin.PERSON),
        (owner, "mine", Origin.PERSON),
        (owner, "scheduled", Origin.TRIGGER),
        (outsider, "theirs", Origin.PERSON),
        (owner_elsewhere, "other-tenant", Origin.PERSON),
    ]:
        Session.objects.create(principal=principal, key=key, target_key="assistant", origin=origin)
    assert 'session-id="mine"' in authenticated_client.get("/help/").text
    for key in ("theirs", "other-tenant", "a%00b"):
        assert authenticated_client.get(f"/help/chat/{key}").status_code == 404


def test_password_form_is_hidden_for_a_user_without_a_password(authenticated_client):
    assert "old_password" not in authenticated_client.get("/help/account").text


def test_tag_signs_page_context_for_the_current_user_only(rf, owner, outsider):
    page = render_template(rf, owner.user, '{% matrix_chat target="shop.orders" order=123 note=note %}', note=MARKUP)
    signed = html.unescape(re.search(r'page-context="(.*?)"', page)[1])
    assert page_context.verify_values(owner, signed) == {"order": 123, "note": MARKUP}
    with pytest.raises(Invalid):
        page_context.verify_values(outsider, signed)


def test_two_tags_share_one_catalog_and_keep_the_prefix(rf, owner):
    page = render_template(rf, owner.user, '{% matrix_chat target="a" %}{% matrix_chat target="b" profile="explain" %}')
    assert (page.count("<matrix-chat "), page.count("/help/catalog.js")) == (2, 1)
    assert 'data-socket-url="/help/ws/inbox"' in page
    assert "page-context" not in page


def test_tag_renders_no_script_for_an_anonymous_user(rf):
    assert "<script" not in render_template(rf, AnonymousUser(), '{% matrix_scripts %}{% matrix_chat target="a" %}')


def test_tag_raises_without_a_request_in_the_context():
    with pytest.raises(ImproperlyConfigured, match="need the request"):
        Template('{% load matrix %}{% matrix_chat target="a" %}').render(Context())


def test_every_string_in_the_scripts_is_found_and_its_translation_served(client, settings, tmp_path, monkeypatch):
    msgfmt = require_program("GNU gettext", "msgfmt")
    scripts = shutil.copytree(ROOT / "agents/static/matrix/js", tmp_path / "js")
    (tmp_path / "locale").mkdir()
    monkeypatch.chdir(tmp_path)
    call_command("makemessages", locale=["de"], domain="djangojs", no_wrap=True, verbosity=0)
    catalog = tmp_path / "locale/de/LC_MESSAGES/djangojs.po"
    source = "".join(script.read_text() for script in scripts.rglob("*.js"))
    used = set(re.findall(r'gettext\(\s*"(.+?)"', source))
    assert used == set(re.findall(r'^msgid "(.+)"$', catalog.read_text(), re.MULTILINE))

    catalog.write_text(catalog.read_text().replace('"Ask anything"\nmsgstr ""', '"Ask anything"\nmsgstr "Frag etwas"'))
    subprocess.run([msgfmt, catalog, "-o", catalog.with_suffix(".mo")], check=True)
    settings.LOCALE_PATHS = [tmp_path / "locale"]
    assert '"Ask anything": "Frag etwas"' in client.get("/help/catalog.js", HTTP_ACCEPT_LANGUAGE="de").text
