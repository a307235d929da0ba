"""A short-lived, per-process cache of the configuration edited in the admin, which every turn reads."""

from threading import Lock
from typing import NamedTuple

from cachetools import TTLCache, cached
from django.db import transaction
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver

from agents.models import DailyBudget, StoredProfile

CACHE_TTL_SECONDS = 1


class AdminConfig(NamedTuple):
    """The stored profiles by key, and whether any DailyBudget row exists."""

    profiles: dict[str, StoredProfile]
    has_budgets: bool


@cached(TTLCache(1, CACHE_TTL_SECONDS), lock=Lock())
def get_admin_config() -> AdminConfig:
    """Return the admin's configuration, cached for CACHE_TTL_SECONDS."""
    return AdminConfig({profile.key: profile for profile in StoredProfile.objects.all()}, DailyBudget.objects.exists())


@receiver([post_save, post_delete], sender=StoredProfile)
@receiver([post_save, post_delete], sender=DailyBudget)
def _invalidate_cache(**_: object) -> None:
    transaction.on_commit(get_admin_config.cache_clear)
