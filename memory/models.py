"""Models for memories, their searchable passages, plans and the access log."""

from datetime import datetime
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone
from pgvector.django import VectorField

from conversation.models import Principal, Session
from conversation.text import KEY_LENGTH

URL_LENGTH = 2000


class Level(models.TextChoices):
    """The visibility of a memory: unrestricted within a scope, or limited to its instance or session."""

    ACTOR = "actor"
    INSTANCE = "instance"
    SESSION = "session"


class Kind(models.TextChoices):
    """The type of a memory: a user's verbatim prompt, or a statement that can be corrected."""

    EPISODE = "episode"
    FACT = "fact"


class Author(models.TextChoices):
    """Who wrote the content of a memory."""

    USER = "user"  # prompted, saved or edited by the owner
    EXTRACTION = "extraction"  # written by a model, from the owner's prompts
    ASSISTANT = "assistant"  # a model's own note
    STAFF = "staff"


class State(models.TextChoices):
    """The lifecycle state of a memory."""

    CURRENT = "current"
    SUPERSEDED = "superseded"
    FORGOTTEN = "forgotten"  # a tombstone: the digest and ids remain, to prevent its re-creation


def leave_with_session(collector: Any, field: Any, memories: Any, using: str) -> None:
    """Delete a deleted session's episodes and session-level memories, and detach its facts and tombstones.

    This is the `on_delete` handler of `Memory.session`. A migration imports it by name.
    """
    session_bound = (Q(kind=Kind.EPISODE) | Q(level=Level.SESSION)) & ~Q(state=State.FORGOTTEN)
    models.CASCADE(collector, field, memories.filter(session_bound), using)
    models.SET_NULL(collector, field, memories.exclude(session_bound), using)


class LocatedModel(models.Model):
    """The location columns. Scopes filter only on these, the principal and the session."""

    tenant = models.CharField(max_length=KEY_LENGTH, blank=True, default="")
    level = models.CharField(max_length=10, choices=Level, default=Level.ACTOR)
    mount = models.CharField(max_length=KEY_LENGTH)
    instance = models.CharField(max_length=KEY_LENGTH)
    actor_class = models.CharField(max_length=KEY_LENGTH, blank=True)
    profile_key = models.CharField("profile", max_length=KEY_LENGTH, default="default")

    class Meta:
        abstract = True


class Memory(LocatedModel):
    """An episode or a fact. Write it through `memory.store` and `memory.revising`, which also update its passages."""

    principal = models.ForeignKey(  # NULL for a memory that is shared with the tenant
        Principal, models.CASCADE, null=True, blank=True, related_name="memories", db_index=False
    )
    session = models.ForeignKey(Session, leave_with_session, null=True, blank=True, related_name="memories")
    session_key = models.CharField("session id", max_length=KEY_LENGTH, blank=True, default="")
    request_key = models.CharField("request id", max_length=KEY_LENGTH, blank=True, default="")

    kind = models.CharField(max_length=10, choices=Kind, default=Kind.FACT)
    author = models.CharField(max_length=10, choices=Author, default=Author.USER)
    content = models.TextField()
    digest = models.BigIntegerField(editable=False)
    # The digests of this fact's source episodes. Not ids, because many episodes may have the same content.
    sources = ArrayField(models.BigIntegerField(), blank=True, default=list, editable=False)
    external_id = models.CharField(max_length=KEY_LENGTH, blank=True, default="")
    source_url = models.URLField(max_length=URL_LENGTH, blank=True, default="")

    state = models.CharField(max_length=10, choices=State, default=State.CURRENT)
    # Always points to the current version, never to an intermediate one.
    superseded_by = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="earlier")
    # On an episode: the fact that corrects its content.
    corrected_by = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="corrects")
    awaits_extraction = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(default=timezone.now)
    edited_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "memories"
        permissions = [
            ("share_memory", "Can write shared memories"),
            ("use_global_scope", "Can search own memories in the global scope"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["session", "request_key"],
                condition=Q(kind="episode") & ~Q(request_key=""),
                name="matrix_episode_once",
            ),
            models.UniqueConstraint(
                fields=["external_id", "principal", "tenant", "mount"],
                condition=~Q(external_id=""),
                nulls_distinct=False,
                name="matrix_memory_external",
            ),
        ]
        indexes = [
            models.Index(fields=["principal", "-id"], name="matrix_memory_recent"),
            models.Index(fields=["digest", "principal"], name="matrix_memory_digest"),
            models.Index(fields=["principal"], condition=Q(awaits_extraction=True), name="matrix_memory_unread"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"  # no content: the admin shows this without logging access

    @property
    def is_turn_episode(self) -> bool:
        """Whether this is the episode of a request in an existing session."""
        return bool(self.kind == Kind.EPISODE and self.request_key and self.session_id)

    @property
    def stated_at(self) -> datetime:
        """The time at which the current content was written."""
        return self.edited_at or self.created_at


class TransactionField(models.Field):
    """A PostgreSQL transaction id. A migration imports this class by name."""

    def db_type(self, connection: Any) -> str:
        return "xid8"


class Passage(LocatedModel):
    """A searchable span of a current memory. It copies the memory's location columns, so a search needs no join."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="passages")
    principal_id = models.BigIntegerField(null=True)
    session_id = models.BigIntegerField(null=True)
    request_key = models.CharField(max_length=KEY_LENGTH, blank=True)  # empty unless the memory is an episode
    start = models.PositiveIntegerField()
    stop = models.PositiveIntegerField()
    card = models.BinaryField()  # packed ranking features; see memory.indexing.passages.CARD
    terms = models.BinaryField()  # a 32-bit hash for each word, in order

    embedder = models.CharField(max_length=KEY_LENGTH, blank=True)  # empty until it has a vector
    dimensions = models.PositiveIntegerField()
    vector = VectorField(null=True)  # normalized to unit length
    failure = models.TextField(blank=True, db_default="")  # the error of the last embedding attempt
    # The last transaction that wrote this row; see memory.retrieval.index_cache.
    written = TransactionField(db_default=models.Func(function="pg_current_xact_id"))

    class Meta:
        indexes = [
            models.Index(fields=["principal_id", "tenant", "mount"], name="matrix_passage_owner"),
            models.Index(fields=["principal_id", "written"], name="matrix_passage_written"),
            models.Index(fields=["session_id", "memory"], name="matrix_passage_session"),
            models.Index(fields=["embedder", "dimensions"], name="matrix_passage_embedder"),
        ]

    def __str__(self) -> str:
        return f"characters {self.start} to {self.stop}"


class PlanStatus(models.TextChoices):
    """The lifecycle state of a plan."""

    ACTIVE = "active"
    COMPLETED = "completed"


class Plan(models.Model):
    """A titled list of steps. A principal has at most one active plan per mount."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="plans")
    mount = models.CharField(max_length=KEY_LENGTH)
    title = models.CharField(max_length=200)
    steps = models.JSONField(default=list, blank=True)  # [{"text", "done"}]
    status = models.CharField(max_length=10, choices=PlanStatus, default=PlanStatus.ACTIVE)
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["principal", "mount"], condition=Q(status="active"), name="matrix_one_active_plan"
            )
        ]

    def __str__(self) -> str:
        return f"plan {self.pk}"


class AccessRecord(models.Model):
    """A log entry for a cross-actor access, a refused access, or staff access to a user's data."""

    owner = models.ForeignKey(Principal, models.CASCADE, related_name="access_records")  # the data's owner
    principal = models.ForeignKey(Principal, models.SET_NULL, null=True, related_name="+", verbose_name="by")
    actor = models.CharField(max_length=KEY_LENGTH, blank=True)
    action = models.CharField(max_length=50)
    scope = models.CharField(max_length=KEY_LENGTH, blank=True)
    memory_ids = ArrayField(models.BigIntegerField(), blank=True, default=list)
    trace_id = models.CharField(max_length=KEY_LENGTH, blank=True)
    refused = models.BooleanField(default=False)
    detail = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        default_permissions = ["view"]
        verbose_name_plural = "access log"

    def __str__(self) -> str:
        return f"{self.action} refused" if self.refused else self.action
