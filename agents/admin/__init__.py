"""The admin pages. Django autodiscovers this package; `register` adds them to a project's own AdminSite."""

from django.contrib import admin
from django.db.models import Model

from agents.admin.actors import Actors, ActorsPage
from agents.admin.approvals import ApprovalAdmin
from agents.admin.base import MatrixAdmin
from agents.admin.configuration import BudgetAdmin, ProfileAdmin
from agents.admin.dashboard import Dashboard, DashboardPage
from agents.admin.jobs import FailedJob, FailedJobAdmin, hide_matrix_jobs
from agents.admin.logs import AccessRecordAdmin, EventAdmin, OpRecordAdmin
from agents.admin.memories import MemoryAdmin
from agents.admin.plans import PlanAdmin
from agents.admin.principals import PrincipalAdmin, TokenAdmin, UsageAdmin
from agents.admin.recall import Embedding, EmbeddingPage, Recall, RecallPage
from agents.admin.requests import RequestAdmin
from agents.admin.sessions import MessageAdmin, SessionAdmin
from agents.models import Approval, DailyBudget, Event, OpRecord, StoredProfile, Token
from conversation.models import DailyUsage, Message, Principal, Request, Session
from memory.models import AccessRecord, Memory, Plan

SECTIONS: dict[str, dict[type[Model], type[MatrixAdmin]]] = {
    "Observe": {Dashboard: DashboardPage, Session: SessionAdmin, Request: RequestAdmin, Message: MessageAdmin},
    "Memory": {Memory: MemoryAdmin, Recall: RecallPage, Plan: PlanAdmin, Embedding: EmbeddingPage},
    "Operate": {
        Approval: ApprovalAdmin,
        FailedJob: FailedJobAdmin,
        Actors: ActorsPage,
        StoredProfile: ProfileAdmin,
        OpRecord: OpRecordAdmin,
        Event: EventAdmin,
    },
    "People": {
        Principal: PrincipalAdmin,
        DailyUsage: UsageAdmin,
        DailyBudget: BudgetAdmin,
        Token: TokenAdmin,
        AccessRecord: AccessRecordAdmin,
    },
}


def register(site: admin.AdminSite) -> None:
    """Register every Matrix page on `site`. A model that is already registered there keeps its admin."""
    for section in SECTIONS.values():
        for model, model_admin in section.items():
            if not site.is_registered(model):
                site.register(model, model_admin)
    hide_matrix_jobs(site)


register(admin.site)
