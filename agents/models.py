"""The models of the agents app: tokens, profiles, budgets, approvals, actor state, op records and events."""

from typing import get_args

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import MinValueValidator
from django.db import models
from django.utils import timezone

from agents.core.declarations import Format, ToolPolicy
from conversation.models import Principal, Request, Session
from conversation.text import KEY_LENGTH
from memory.scopes import Scope


def _build_choices(literal: object) -> list[tuple[str, str]]:
    return [(value, value) for value in get_args(literal)]


class Token(models.Model):
    """An API token. Only its digest is stored; deleting the row revokes it."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    prefix = models.CharField(max_length=12, editable=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    last_used_at = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix}…)"


class StoredProfile(models.Model):
    """A profile edited in the admin. It overrides a profile with the same key in code."""

    key = models.SlugField(unique=True)
    actors = ArrayField(
        models.CharField(max_length=KEY_LENGTH),
        blank=True,
        default=list,
        help_text="Mounts that offer it, besides the actors that list its key. Separate them with commas.",
    )
    system_prompt = models.TextField(blank=True, help_text="Empty: written from the actor's purpose.")
    model = models.CharField(max_length=KEY_LENGTH, blank=True, help_text="As in MATRIX_MODEL. Empty: that one.")
    memory_scope = models.CharField(max_length=10, default="actor", choices=_build_choices(Scope))
    format = models.CharField(max_length=10, default="markdown", choices=_build_choices(Format))
    tools = models.CharField(max_length=10, default="all", choices=_build_choices(ToolPolicy))
    recent_events = models.BooleanField(default=False)
    late_context = models.BooleanField(
        null=True, blank=True, help_text="Put memories, plan and events just before the new prompt."
    )
    steps_per_turn = models.PositiveIntegerField(null=True, blank=True, validators=[MinValueValidator(1)])
    tokens_per_turn = models.PositiveIntegerField(null=True, blank=True, validators=[MinValueValidator(1)])

    class Meta:
        verbose_name = "profile"

    def __str__(self) -> str:
        return self.key


class DailyBudget(models.Model):
    """The limits of one user, or of each user of a tenant, per UTC day. A user's row overrides the tenant's."""

    tenant = models.CharField(max_length=KEY_LENGTH, blank=True, default="")
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="+", help_text="Empty: everyone."
    )
    tokens = models.PositiveBigIntegerField(default=0, help_text="0 for no limit.")
    cost = models.FloatField(default=0, validators=[MinValueValidator(0)], help_text="0 for no limit.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "user"], name="matrix_budget_unique"),
            models.UniqueConstraint(fields=["tenant"], condition=models.Q(user=None), name="matrix_budget_tenant"),
        ]

    def __str__(self) -> str:
        return str(self.user or "everyone")


class Approval(models.Model):
    """A call that waits for a person's decision."""

    class Status(models.TextChoices):
        """The states of an approval. Only `PENDING` can be decided."""

        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"
        WITHDRAWN = "withdrawn"
        EXPIRED = "expired"

    key = models.CharField("approval id", max_length=32, unique=True)
    principal = models.ForeignKey(Principal, models.CASCADE, related_name="approvals")
    # The request that the person made, and the session of the agent that called. Both are empty outside a turn.
    request = models.ForeignKey(Request, models.CASCADE, null=True, related_name="approvals")
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="+")
    trace_id = models.CharField(max_length=KEY_LENGTH)
    caller = models.CharField(max_length=KEY_LENGTH, blank=True)
    restrictions = models.JSONField()
    target = models.CharField(max_length=KEY_LENGTH)
    op = models.CharField(max_length=KEY_LENGTH)
    arguments = models.JSONField()
    summary = models.TextField()
    permission = models.CharField(max_length=KEY_LENGTH, blank=True, help_text="Empty: the user decides.")
    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING, db_index=True)
    decided_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    decided_at = models.DateTimeField(null=True)
    note = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.target} {self.op}"


class ActorState(models.Model):
    """An actor's persisted `state`. Only the holder of the lease may write it."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+")
    mount = models.CharField(max_length=KEY_LENGTH)
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="+")
    state = models.JSONField(default=dict)
    holder = models.UUIDField(null=True)
    held_until = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["principal", "mount", "session"], name="matrix_actor_state_session"),
            models.UniqueConstraint(
                fields=["principal", "mount"], condition=models.Q(session=None), name="matrix_actor_state_principal"
            ),
        ]

    def __str__(self) -> str:
        return self.mount


class OpRecord(models.Model):
    """The start and end of one op call. A call that never ended has an unknown outcome."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+", db_index=False)
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="+")
    mount = models.CharField(max_length=KEY_LENGTH)
    op = models.CharField(max_length=KEY_LENGTH)
    caller = models.CharField(max_length=KEY_LENGTH, blank=True)
    trace_id = models.CharField(max_length=KEY_LENGTH)
    span_id = models.CharField(max_length=32)
    began_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=50, default="outcome_unknown", help_text="`ok`, or an error's code.")

    class Meta:
        indexes = [models.Index(fields=["principal", "mount", "-id"], name="matrix_record_recent")]

    def __str__(self) -> str:
        return f"{self.mount} {self.op}"


class Event(models.Model):
    """An event that an actor emitted."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="+", db_index=False)
    source = models.CharField(max_length=KEY_LENGTH)
    name = models.CharField(max_length=KEY_LENGTH)
    data = models.JSONField(null=True)
    trace_id = models.CharField(max_length=KEY_LENGTH)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["principal", "-id"], name="matrix_event_recent")]

    def __str__(self) -> str:
        return f"{self.source} {self.name}"
