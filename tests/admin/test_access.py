"""Who sees and does what, and what is logged of it."""

import re

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.test import Client

from agents.admin import SECTIONS
from agents.admin.actors import Actors
from agents.admin.dashboard import Dashboard
from agents.admin.jobs import FailedJob
from agents.admin.recall import Embedding, Recall
from agents.models import DailyBudget, StoredProfile, Token
from conversation.models import Message, Principal, Request, Session
from memory.models import AccessRecord, Memory, Plan
from tests.admin.support import MARKUP, create_row_per_model, get_admin_url, get_detail_url, get_message_text

MODELS = [model for section in SECTIONS.values() for model in section]
PAGE_PERMISSIONS = {
    Dashboard: "view_dailyusage",
    Recall: "view_memory",
    Embedding: "view_memory",
    FailedJob: "view_procrastinatejob",
    Actors: "view_actorstate",
}
LOGGED_MODEL_NAMES = ["session", "request", "message", "memory", "plan", "approval"]


def test_each_page_opens_with_its_own_permission_and_with_no_other(owner, create_staff):
    rows = create_row_per_model(owner, "Hello")
    needs = {get_admin_url(model): PAGE_PERMISSIONS.get(model, f"view_{model._meta.model_name}") for model in MODELS}
    needs |= {get_detail_url(row): f"view_{name}" for name, row in rows.items()}
    everything = set(Permission.objects.values_list("codename", flat=True))
    for permission in set(needs.values()):
        holder, other = (
            create_staff(permission),
            create_staff(*everything - {permission, permission.replace("view_", "change_")}),
        )
        for path in (path for path in needs if needs[path] == permission):
            assert (holder.get(path).status_code, other.get(path).status_code) == (200, 403), path
    customer = Client()
    customer.force_login(owner.user, "django.contrib.auth.backends.ModelBackend")
    assert {visitor.get(path).url.partition("?")[0] for path in needs for visitor in (customer, Client())} == {
        "/admin/login/"
    }


def test_viewing_allows_no_change(owner, create_staff):
    rows = create_row_per_model(owner, "Hello")
    Request.objects.update(status="waiting")
    reader = create_staff(*(f"view_{name}" for name in rows))
    actions = {"session": "delete", "request": "cancel", "memory": "forget", "plan": "complete", "token": "revoke"}
    for name, action in [*actions.items(), ("session", "cancel"), ("principal", "erase")]:
        reader.run_action(action, rows[name])
        assert f'value="{action}"' not in reader.get_html(get_detail_url(rows[name]))
    assert reader.post(get_detail_url(rows["memory"]), {"content": "Changed"}).status_code == 403
    assert reader.get(get_admin_url(Memory, "add")).status_code == 403
    assert reader.post(get_admin_url(Embedding)).status_code == 403
    assert (Memory.objects.get().content, Plan.objects.get().status) == ("Hello", "active")
    assert not Request.objects.get().cancel_requested
    assert Token.objects.exists()


def test_nobody_edits_or_deletes_the_access_log(owner, superuser_client):
    record = create_row_per_model(owner, "Hello")["accessrecord"]
    superuser_client.run_action("delete_selected", record, post="yes")
    superuser_client.post(get_detail_url(record), {"action": "changed"})
    assert (
        superuser_client.post(f"{get_admin_url(AccessRecord)}{record.pk}/delete/", {"post": "yes"}).status_code == 404
    )
    assert AccessRecord.objects.get().action == "search"


def test_wherever_someones_words_show_the_reading_is_logged(owner, superuser_client):
    rows = create_row_per_model(owner, "a private matter")
    del rows["token"], rows["accessrecord"]  # a token's name and a record's detail are not what they said
    paths = [
        *map(get_admin_url, MODELS),
        *map(get_detail_url, rows.values()),
        "/admin/",
        f"/admin/auth/user/{owner.user_id}/delete/",
    ]
    Token.objects.update(name="laptop")
    showing = []
    for path in paths:
        before = len(superuser_client.get_access_log())
        if "a private matter" in superuser_client.get_html(path):
            showing.append(path)
            assert {whose for whose, _ in superuser_client.get_access_log()[before:]} == {owner.pk}, path
    assert len(showing) == 2 * len(LOGGED_MODEL_NAMES) + 1  # an event's data is only on its own page


@pytest.mark.parametrize("model", [Session, Request, Message, Memory])
def test_an_export_is_logged_for_each_owner(owner, outsider, superuser_client, model):
    for principal in (owner, outsider, superuser_client.principal):
        create_row_per_model(principal, "Hello")
    assert len(superuser_client.export_csv(model)) == 3
    assert sorted(superuser_client.get_access_log()) == [
        (row_owner.pk, f"{model._meta.model_name}.export") for row_owner in (owner, outsider)
    ]


def test_markup_stays_text_and_no_page_needs_inline_code(owner, superuser_client):
    owner.user.username = MARKUP
    owner.user.save()
    rows = create_row_per_model(owner, MARKUP)
    pages = [
        superuser_client.get_html(path) for path in (*map(get_admin_url, MODELS), *map(get_detail_url, rows.values()))
    ]
    pages += [
        superuser_client.get_html(get_admin_url(Session), q=MARKUP, user=MARKUP),
        superuser_client.run_action("delete", rows["session"], confirmed=False).text,
    ]
    for page in pages:
        assert "<img src=x" not in page
        assert not re.search(r"<style|<script(?![^>]*\bsrc=)|<[^>]+\sstyle=", page)
    assert sum("&lt;img src=x" in page for page in pages) > len(rows)


def test_confined_staff_see_only_their_tenant(owner, owner_elsewhere, tenant_staff):
    own_data, foreign_data = (
        create_row_per_model(owner, "ours"),
        create_row_per_model(owner_elsewhere, "a foreign matter"),
    )
    for name, row in foreign_data.items():
        listed_rows = tenant_staff.list_rows(type(row))
        assert own_data[name] in listed_rows
        assert row not in listed_rows
        assert tenant_staff.get(get_detail_url(row)).status_code == (302 if name == "dailybudget" else 404)
    for model in (Session, Request, Message, Memory, AccessRecord):
        assert {row["tenant"] for row in tenant_staff.export_csv(model)} == {""}
    assert tenant_staff.list_rows(Memory, q="a foreign matter") == [own_data["memory"]]
    params = {"query": "matter", "user": "owner", "actor": "assistant", "tenant": "elsewhere"}
    assert "foreign" not in tenant_staff.get_html(get_admin_url(Recall), **params)
    assert tenant_staff.get(get_admin_url(Session), {"tenant": "elsewhere"}).status_code == 400
    assert tenant_staff.get(get_admin_url(Dashboard)).context["sample"].turn_count == 1
    trace = tenant_staff.get(
        get_admin_url(Request, "trace", owner_elsewhere.pk), {"id": foreign_data["request"].trace_id}
    )
    assert trace.url == get_admin_url(Request)
    assert "foreign" in tenant_staff.get(get_admin_url(Session), headers={"X-Tenant": "elsewhere"}).text


def test_confined_staff_change_nothing_beyond_their_tenant(owner, owner_elsewhere, outsider, tenant_staff):
    foreign_data = create_row_per_model(owner_elsewhere, "Hello")
    for name, action in {"session": "delete", "memory": "forget", "token": "revoke", "principal": "erase"}.items():
        tenant_staff.run_action(action, foreign_data[name])
    assert "takes a superuser" in get_message_text(tenant_staff.run_action("erase", owner))
    assert tenant_staff.post(f"/admin/auth/user/{owner.user_id}/delete/", {"post": "yes"}).status_code == 403
    assert (Session.objects.count(), Token.objects.count(), Memory.objects.get().state) == (1, 1, "current")
    for path in (get_admin_url(StoredProfile, "add"), get_admin_url(FailedJob), get_admin_url(Embedding)):
        assert tenant_staff.get(path).status_code == 403
    tenant_staff.post(
        get_admin_url(DailyBudget, "add"), {"user": "outsider", "tenant": "elsewhere", "tokens": 5, "cost": 0}
    )
    assert DailyBudget.objects.get(user=outsider.user).tenant == ""
    tenant_staff.post(get_admin_url(Memory, "add"), {"content": "Ours", "target": "assistant", "tenant": "elsewhere"})
    assert Memory.objects.get(principal=None).tenant == ""


def test_a_superuser_sees_every_tenant_and_may_choose_one(owner, owner_elsewhere, tenant_staff, superuser_client):
    own_data, foreign_data = (
        create_row_per_model(row_owner, "Hello")["session"] for row_owner in (owner, owner_elsewhere)
    )
    assert superuser_client.list_rows(Session) == [foreign_data, own_data]
    assert superuser_client.list_rows(Session, tenant="elsewhere") == [foreign_data]


def test_deleting_a_user_takes_the_permission_to_erase(owner, create_staff):
    create_row_per_model(owner, "Hello")
    path, basics = f"/admin/auth/user/{owner.user_id}/delete/", ("delete_user", "delete_dailybudget")
    assert create_staff(*basics).post(path, {"post": "yes"}).status_code == 403
    assert create_staff(*basics, "delete_principal").post(path, {"post": "yes"}).status_code == 302
    assert not User.objects.filter(username="owner").exists()
    assert not Principal.objects.filter(pk=owner.pk).exists()


def test_the_default_site_has_every_page():
    assert all(map(admin.site.is_registered, MODELS))
    assert admin.site.check(None) == []
