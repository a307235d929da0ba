"""The Django models of sessions, requests, messages, frames and usage."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from conversation.text import KEY_LENGTH


class Principal(models.Model):
    """A user within a tenant, and the owner of all other rows."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="matrix_principals")
    tenant = models.CharField(max_length=KEY_LENGTH, blank=True, default="")
    # The prompt rate is counted here, so that deleting sessions does not reset it.
    minute_began = models.DateTimeField(null=True, editable=False)
    minute_prompts = models.PositiveIntegerField(default=0, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "tenant"], name="matrix_principal_unique")]

    def __str__(self) -> str:
        return f"{self.user} ({self.tenant})" if self.tenant else str(self.user)


class Origin(models.TextChoices):
    """What created a session or a request."""

    PERSON = "person"
    AGENT = "agent"
    TRIGGER = "trigger"
    IMPORT = "import"


class Session(models.Model):
    """One conversation between a principal and an actor."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="sessions", db_index=False)
    key = models.CharField("session id", max_length=KEY_LENGTH)
    target_key = models.CharField("target", max_length=KEY_LENGTH)
    profile_key = models.CharField("profile", max_length=KEY_LENGTH, default="default")
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.PERSON)
    parent = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="children")
    forked_from = models.CharField(max_length=KEY_LENGTH, blank=True, default="")
    title = models.CharField(max_length=200, blank=True, default="")
    uses_memory = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now)
    last_active = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["principal", "key"], name="matrix_session_unique")]
        indexes = [models.Index(fields=["principal", "-last_active", "-id"], name="matrix_session_recent")]

    def __str__(self) -> str:
        return self.key  # not its title: the admin prints this where reading is not logged


class SessionState(models.Model):
    """A value stored with a session: `snapshot`, `repl_state`, `summary` or `context:*`."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="states", db_index=False)
    key = models.CharField(max_length=KEY_LENGTH)
    # JSON as text: jsonb would reorder keys, and a prompt must render to the same bytes each turn.
    value = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "key"], name="matrix_state_unique")]

    def __str__(self) -> str:
        return self.key


class Role(models.TextChoices):
    """The author of a message."""

    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"
    SYSTEM = "system"  # a note from Matrix itself, such as an approval's outcome


OPENING_ROLES = (Role.USER, Role.SYSTEM)  # a turn begins with a prompt or a note


class Message(models.Model):
    """One message of a session's transcript."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="messages", db_index=False)
    # Estimated tokens in the session up to and including this message. It orders the transcript, and
    # finds the part that fits a window through the index, however long the session is.
    position = models.BigIntegerField()
    request_key = models.CharField("request id", max_length=KEY_LENGTH)
    role = models.CharField(max_length=10, choices=Role)
    content = models.TextField(blank=True)
    details = models.JSONField(null=True, blank=True)  # see conversation.details.Details
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "position"], name="matrix_message_unique")]

    def __str__(self) -> str:
        return f"{self.role} message {self.pk}"


class Status(models.TextChoices):
    """The lifecycle state of a request."""

    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    ERROR = "error"
    CANCELLED = "cancelled"


OPEN_STATUSES = (Status.WAITING, Status.RUNNING)


class Request(models.Model):
    """One accepted prompt. Waiting requests are their session's mailbox."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="requests", db_index=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="requests", db_index=False)
    key = models.CharField("request id", max_length=KEY_LENGTH)
    trace_id = models.CharField(max_length=KEY_LENGTH)
    span_id = models.CharField(max_length=32)
    parent_span_id = models.CharField(max_length=32, blank=True, default="")
    resume_id = models.CharField(max_length=KEY_LENGTH, blank=True, default="")
    # The ids of the ancestor requests of a sub-agent's request, root first.
    ancestors = ArrayField(models.BigIntegerField(), blank=True, default=list)
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.PERSON)
    prompt = models.TextField(blank=True)
    activity_to = ArrayField(models.TextField(), blank=True, default=list)
    options = models.JSONField(default=dict, blank=True)  # the runtime's own; opaque to this app

    status = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    runner = models.UUIDField(null=True, blank=True)  # the only process that may write to it
    cancel_requested = models.BooleanField(default=False)
    # Set by the first chat completion whose history ends in this request. Later ones fork the session.
    is_continued = models.BooleanField(default=False, db_default=False)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)
    packed_frames = models.BinaryField(null=True)

    error_code = models.CharField(max_length=50, blank=True, default="")
    first_token_ms = models.PositiveIntegerField(null=True, blank=True)
    input_tokens = models.PositiveIntegerField(default=0)
    output_tokens = models.PositiveIntegerField(default=0)
    cost = models.FloatField(default=0)
    cached_tokens = models.IntegerField(default=0, db_default=0)  # a CHECK would have to scan a large table
    cache_saving = models.FloatField(default=0, db_default=0)
    feedback = models.SmallIntegerField(choices=[(1, "up"), (0, "none"), (-1, "down")], default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["principal", "key"], name="matrix_request_unique"),
            models.UniqueConstraint(
                fields=["session"], condition=Q(status="running"), name="matrix_one_turn_per_session"
            ),
        ]
        indexes = [
            models.Index(fields=["session", "id"], name="matrix_request_session"),
            models.Index(fields=["trace_id"], name="matrix_request_trace"),
            models.Index(fields=["created_at"], name="matrix_request_created"),
            models.Index(fields=["id"], condition=Q(status="error"), name="matrix_request_failed"),
            models.Index(fields=["id"], condition=~Q(feedback=0), name="matrix_request_rated"),
            models.Index(
                fields=["principal", "session"],
                condition=Q(status__in=["waiting", "running"]),
                name="matrix_request_open",
            ),
        ]

    def __str__(self) -> str:
        return self.key


class FrameRow(models.Model):
    """A frame of an open request. When the request ends, its rows move into `Request.packed_frames`."""

    pk = models.CompositePrimaryKey("request_id", "seq")
    request = models.ForeignKey(Request, models.CASCADE, related_name="frame_rows", db_index=False)
    seq = models.PositiveIntegerField()
    body = models.TextField()

    def __str__(self) -> str:
        return f"frame {self.seq}"


class Runner(models.Model):
    """A process that runs turns. Other runners end its turns once its heartbeat stops."""

    id = models.UUIDField(primary_key=True)
    name = models.CharField(max_length=KEY_LENGTH)
    serves = models.BooleanField(default=True)  # a command runs only its own turns
    beat_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class DailyUsage(models.Model):
    """A principal's usage on one UTC day. It outlives their sessions, so deleting one does not reset a budget."""

    principal = models.ForeignKey(Principal, models.CASCADE, related_name="usage", db_index=False)
    day = models.DateField()
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cost = models.FloatField(default=0)
    cached_tokens = models.BigIntegerField(default=0, db_default=0)
    cache_saving = models.FloatField(default=0, db_default=0)

    class Meta:
        verbose_name_plural = "daily usage"
        constraints = [models.UniqueConstraint(fields=["principal", "day"], name="matrix_usage_unique")]

    def __str__(self) -> str:
        return f"{self.principal} on {self.day}"
