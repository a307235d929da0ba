"""A test client for staff users, and factories for the rows that the admin lists."""

import csv
import io
from functools import partial

from django.contrib.messages import get_messages
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from agents.core.threads import run_sync
from agents.models import Approval, DailyBudget, Event, OpRecord
from agents.policy import tokens
from conversation import transcript
from conversation.entries import Entry, Usage
from conversation.models import DailyUsage, Request, Session
from conversation.tracing import generate_id
from conversation.usage import record_usage
from memory import plans, store
from memory.models import AccessRecord
from tests.memory.support import build_location

MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>'


def get_tenant(request):
    return request.headers.get("X-Tenant", "")


def run_in_thread(function):
    return partial(run_sync, function)


def get_admin_url(model, view="changelist", *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args)


def get_detail_url(row):
    return get_admin_url(type(row), "change", row.pk)


class StaffClient(Client):
    def __init__(self, principal):
        super().__init__()
        self.principal = principal
        self.force_login(principal.user, "django.contrib.auth.backends.ModelBackend")

    def get_html(self, path, **query):
        response = self.get(path, query)
        assert response.status_code == 200
        return response.text

    def list_rows(self, model, **query):
        return self.get(get_admin_url(model), query).context["cl"].result_list

    def run_action(self, action, *rows, model=None, confirmed=True, **fields):
        form_data = {"action": action, "_selected_action": [row.pk for row in rows], **fields}
        return self.post(get_admin_url(model or type(rows[0])), form_data | ({"confirmed": 1} if confirmed else {}))

    def export_csv(self, model, query=""):
        form_data = {"action": "export", "select_across": 1, "_selected_action": 0}
        return list(
            csv.DictReader(io.StringIO(self.post(get_admin_url(model) + query, form_data).content.decode("utf-8-sig")))
        )

    def get_access_log(self):
        records = AccessRecord.objects.filter(principal=self.principal).order_by("pk")
        return list(records.values_list("owner", "action"))


def get_message_text(response):
    return " ".join(map(str, get_messages(response.wsgi_request)))


def create_request(session, **fields):
    defaults = {"key": generate_id(), "trace_id": generate_id(), "span_id": "a", "status": "done"}
    return Request.objects.create(principal=session.principal, session=session, **defaults | fields)


def create_row_per_model(principal, text):
    """Create one row per model, keyed by model name, with `text` in every field that holds user content."""
    owned = {"principal": principal}
    session = Session.objects.create(**owned, key=generate_id(), target_key="assistant", title=text)
    request = create_request(session, prompt=text)
    call = {"target": "assistant", "op": "refund", "arguments": {"why": text}, "restrictions": {}}
    record_usage(principal.pk, Usage(10, 5))
    rows = [
        principal,
        session,
        request,
        *transcript.append_messages(session, [transcript.NewMessage(Entry("user", text), request.key)]),
        store.save(build_location(principal), text),
        plans.create(principal.pk, "assistant", text, [text]),
        Approval.objects.create(**owned, **call, key=generate_id(), summary=text, expires_at=timezone.now()),
        OpRecord.objects.create(**owned, mount="assistant", op="find", trace_id=request.trace_id),
        Event.objects.create(**owned, source="assistant", name="paid", data={"note": text}),
        tokens.issue_token(principal, text)[0],
        DailyUsage.objects.get(**owned),
        DailyBudget.objects.create(tenant=principal.tenant, user=principal.user),
        AccessRecord.objects.create(owner=principal, action="search", detail=text),
    ]
    return {row._meta.model_name: row for row in rows}
