"""Erases a deleted user's name from the tables of the site's other apps."""

from typing import Any

from axes.models import AccessAttempt
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.db.models import Q
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from agents.models import DailyBudget


@receiver(pre_delete, sender=User)
def _erase_username(instance: User, **_: Any) -> None:
    AccessAttempt.objects.filter(username__iexact=instance.username).delete()
    get_content_type = ContentType.objects.get_for_model
    account = Q(content_type=get_content_type(User), object_id=str(instance.pk))
    budget = Q(content_type=get_content_type(DailyBudget), object_repr=instance.username)
    LogEntry.objects.filter(account | budget).update(object_repr="someone since erased")
