import json

import pytest
from django.contrib.admin import AdminSite, ModelAdmin
from django.contrib.admin.models import LogEntry
from procrastinate.contrib.django.models import ProcrastinateJob

from agents.admin import register
from agents.admin import transcript as admin_transcript
from agents.admin.actors import Actors
from agents.admin.jobs import FailedJob
from agents.core.registry import registry
from agents.models import Approval, DailyBudget, StoredProfile
from agents.policy import tokens
from agents.policy.budgets import get_daily_budget
from agents.policy.profiles import get_profile
from agents.testing.model import Call, Pause
from conversation import transcript
from conversation.db.connections import execute_sql, run_in_db
from conversation.entries import Entry
from conversation.models import Message, Request, Session
from memory.models import Memory, Plan
from tests.admin.support import create_row_per_model, get_admin_url, get_detail_url, get_message_text, run_in_thread


@pytest.mark.parametrize("model_class", [Session, Request])
async def test_cancelling_ends_the_turn(matrix, refunds, superuser_client, model_class):
    pause = Pause()
    matrix.model.follow([[pause]])
    request_id = await matrix.send("desk", "Hello")
    await pause.reached()
    await run_in_thread(lambda: superuser_client.run_action("cancel", model_class.objects.get()))()
    assert (await matrix.ended(request_id)).phase == "cancelled"


async def test_deleting_asks_first_and_then_takes_sub_agents_and_episodes_along(
    matrix, refunds, owner, superuser_client
):
    matrix.model.follow([Call("desk_courier__prompt", {"prompt": "Where?"}), "Leeds.", "In Leeds."])
    await matrix.prompt("desk", "A private matter")

    @run_in_thread
    def delete():
        sessions = list(Session.objects.all())
        assert "Delete 2 sessions?" in superuser_client.run_action("delete", *sessions, confirmed=False).text
        assert Memory.objects.exists()
        assert get_message_text(superuser_client.run_action("delete", *sessions)) == "Deleted 2 sessions."
        assert not (Session.objects.exists() or Message.objects.exists() or Memory.objects.exists())
        assert (owner.pk, "session.delete") in superuser_client.get_access_log()
        assert {entry.object_repr for entry in LogEntry.objects.all()} == {
            f"session {session_row.key}" for session_row in sessions
        }

    await delete()


@pytest.mark.parametrize("action", ["approve", "reject"])
async def test_only_its_approver_decides_an_approval_and_only_once(matrix, refunds, create_staff, action):
    matrix.model.follow([Call("desk__refund", {"amount": 90}), "Asked.", "Decided."])
    await matrix.prompt("desk", "Refund me")

    @run_in_thread
    def decide():
        approval, bystander = Approval.objects.get(), create_staff("view_approval")
        assert "auth.change_group, must decide" in bystander.get_html(get_detail_url(approval))
        assert "must decide" in get_message_text(bystander.run_action(action, approval))
        approver = create_staff("view_approval", "change_group")
        for _ in range(2):
            approver.run_action(action, approval, note="As agreed")
        approval.refresh_from_db()
        assert (approval.decided_by, approval.note) == (approver.principal.user, "As agreed")
        assert approver.list_rows(Approval) == []
        return Request.objects.exclude(resume_id="").get().key

    assert (await matrix.ended(await decide())).text == "Decided."
    assert refunds == ([90] if action == "approve" else [])
    assert await run_in_db(Request.objects.count) == 2


def test_a_long_transcript_is_read_a_page_at_a_time(owner, superuser_client):
    session = Session.objects.create(principal=owner, key="long", target_key="assistant")
    count = 2 * admin_transcript.MESSAGES_PER_PAGE + 5
    transcript.append_messages(
        session, [transcript.NewMessage(Entry("user", str(n)), f"turn{n}") for n in range(count)]
    )
    read, query = [], {}
    for _ in range(3):
        transcript_page = superuser_client.get(get_detail_url(session), query).context["transcript_page"]
        read[:0] = [line.entry.content for turn in transcript_page.turns for line in turn.lines]
        query = {"until": transcript_page.previous_cursor}
    assert (read, transcript_page.previous_cursor) == (list(map(str, range(count))), "")


def test_revoking_a_token_and_completing_a_plan(owner, superuser_client):
    token, secret = tokens.issue_token(owner, "laptop")
    superuser_client.run_action("revoke", token)
    assert tokens.find_tokens([secret]) == {}
    plan = create_row_per_model(owner, "Hello")["plan"]
    assert superuser_client.run_action("complete", plan, from_page=1).url == get_detail_url(plan)
    assert Plan.objects.get().status == "completed"


def test_a_persons_data_is_exported_and_erased_and_nobody_elses(owner, outsider, superuser_client):
    other_row, outsider_rows = create_row_per_model(owner, "Mine"), create_row_per_model(outsider, "Another's")
    exported = superuser_client.run_action("export_data", owner).text
    assert "Mine" in {json.loads(line).get("content") for line in exported.splitlines()}
    assert "Another" not in exported
    assert superuser_client.get_access_log() == [(owner.pk, "principal.export")]
    superuser_client.run_action("erase", owner)
    for name, row in other_row.items():
        stored = type(row).objects.all()
        assert outsider_rows[name] in stored
        assert row not in stored or name == "dailybudget"  # the operator's own setting


def test_a_failed_job_is_retried_by_those_who_may(create_staff):
    job = "INSERT INTO procrastinate_jobs (queue_name, task_name, status, args) VALUES (%s, 'a.task', 'failed', %s)"
    execute_sql(job, ["matrix", '{"payload": {"prompt": "private"}, "target": "desk"}'])
    execute_sql(job, ["the-hosts-own", "{}"])
    reader = create_staff("view_procrastinatejob")
    [failed] = reader.list_rows(FailedJob)
    assert "private" not in reader.get_html(get_admin_url(FailedJob))
    reader.run_action("retry", failed)
    assert reader.list_rows(FailedJob) == [failed]
    create_staff("view_procrastinatejob", "change_procrastinatejob").run_action("retry", failed)
    assert execute_sql("SELECT status FROM procrastinate_jobs ORDER BY id") == [("todo",), ("failed",)]


def test_procrastinates_own_page_has_only_the_projects_jobs(tenant_staff):
    job = "INSERT INTO procrastinate_jobs (queue_name, task_name, status, args) VALUES (%s, 'a.task', 'failed', %s)"
    execute_sql(job, ["matrix", '{"prompt": "private"}'])
    execute_sql(job, ["the-hosts-own", '{"invoice": 7}'])
    own_row, other_row = ProcrastinateJob.objects.order_by("pk")
    page = tenant_staff.get_html(get_admin_url(ProcrastinateJob))
    assert "invoice" in page and "private" not in page
    assert tenant_staff.get(get_detail_url(own_row)).status_code == 302
    tenant_staff.run_action("retry", own_row, other_row)
    assert execute_sql("SELECT status FROM procrastinate_jobs ORDER BY id") == [("failed",), ("todo",)]


def test_a_projects_own_page_of_jobs_is_kept_without_ours(create_staff, rf):
    class Jobs(ModelAdmin):
        pass

    execute_sql(
        "INSERT INTO procrastinate_jobs (queue_name, task_name) VALUES ('matrix', 'a.task'), ('mail', 'a.task')"
    )
    site = AdminSite(name="office")
    site.register(ProcrastinateJob, Jobs)
    register(site)
    register(site)
    page = site.get_model_admin(ProcrastinateJob)
    assert isinstance(page, Jobs)
    assert [job.queue_name for job in page.get_queryset(rf.get("/"))] == ["mail"]


def test_a_profile_is_checked_and_then_applies(refunds, superuser_client):
    fields = {"key": "terse", "memory_scope": "session", "format": "edn", "tools": "none"}
    refused = superuser_client.post(get_admin_url(StoredProfile, "add"), fields | {"actors": "nowhere", "model": "gpt"})
    assert set(refused.context["adminform"].form.errors) == {"actors", "model"}
    superuser_client.post(get_admin_url(StoredProfile, "add"), fields | {"actors": "desk"})
    assert get_profile(registry.get("desk"), "terse").format == "edn"
    superuser_client.post(get_admin_url(StoredProfile, "delete", StoredProfile.objects.get().pk), {"post": "yes"})
    assert not StoredProfile.objects.exists()


def test_a_budget_names_its_user_and_applies(owner, outsider, superuser_client):
    def add(user, tokens):
        return superuser_client.post(get_admin_url(DailyBudget, "add"), {"user": user, "tokens": tokens, "cost": 0})

    assert add("owner", 500).status_code == add("", 90).status_code == 302
    assert "There is no such user." in add("nobody", 1).text
    assert all("have a budget already" in add(user, 1).text for user in ("owner", ""))
    assert (get_daily_budget(owner), get_daily_budget(outsider)) == ((500, 0), (90, 0))
    assert 'value="owner"' in superuser_client.get_html(get_detail_url(DailyBudget.objects.get(user=owner.user)))
    assert "of 500" in superuser_client.get_html(get_detail_url(owner))


def test_the_actor_tree_follows_the_mounts(refunds, superuser_client):
    desk = next(
        node for node in superuser_client.get(get_admin_url(Actors)).context["nodes"] if node["mount"] == "desk"
    )
    assert [child["mount"] for child in desk["children"]] == ["desk.courier"]
    assert [(op["name"], "needs approval" in op["badges"][0]) for op in desk["ops"]] == [
        ("find", False),
        ("refund", True),
    ]
