"""Data deletion: logs older than MATRIX_RETENTION_DAYS, and all data of an erased user."""

from datetime import timedelta
from typing import Any

from django.core.management import call_command
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from agents.core.conf import AgentSettings
from agents.models import Approval, Event, OpRecord
from conversation.models import OPEN_STATUSES, Principal, Request, Runner, Session
from conversation.sessions import lock_for_deletion
from memory.models import AccessRecord

DELETE_BATCH_SIZE = 20_000  # per table per minute, so that a backlog is deleted without long locks


def prune_expired_rows() -> None:
    """Delete stale runners and one batch of expired logs. Transcripts, memories and plans are never pruned."""
    now = timezone.now()
    Runner.objects.filter(beat_at__lt=now - timedelta(days=1)).delete()
    if AgentSettings.load().standalone:
        call_command("clearsessions")
    if cutoff := AgentSettings.load().get_retention_cutoff():
        ended_requests = Request.objects.filter(created_at__lt=cutoff).exclude(status__in=OPEN_STATUSES)
        _delete_batch(ended_requests.exclude(approvals__status=Approval.Status.PENDING))
        closed_approvals = Approval.objects.exclude(status=Approval.Status.PENDING)
        _delete_batch(closed_approvals.filter(request=None, created_at__lt=cutoff))
        _delete_batch(OpRecord.objects.filter(began_at__lt=cutoff))
        _delete_batch(Event.objects.filter(created_at__lt=cutoff))
        _delete_batch(AccessRecord.objects.filter(created_at__lt=cutoff))


def _delete_batch(rows: QuerySet[Any]) -> None:
    ids = list(rows.values_list("pk", flat=True)[:DELETE_BATCH_SIZE])
    rows.model._default_manager.filter(pk__in=ids).only("pk").delete()


@transaction.atomic
def erase(user: Any) -> None:
    """Delete all Matrix data of `user`, in every tenant. Their running turns stop at their next write."""
    principal_ids = list(Principal.objects.filter(user=user).select_for_update().values_list("pk", flat=True))
    owner_filter = Q(principal__in=principal_ids)
    lock_for_deletion(Session.objects.filter(owner_filter), Request.objects.filter(owner_filter))
    Principal.objects.filter(pk__in=principal_ids).delete()
