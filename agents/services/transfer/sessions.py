"""Store the sessions, messages and state of an import batch, skipping those that already exist."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from uuid import NAMESPACE_OID, uuid5

from django.db.models import Count
from msgspec.structs import asdict

from agents.models import ActorState
from agents.services.transfer.destination import ImportDestination
from agents.services.transfer.records import (
    ActorStateLine,
    ChatMessage,
    ChatSession,
    MessageLine,
    Record,
    SessionLine,
    StateLine,
)
from agents.services.transfer.report import ALREADY_IMPORTED, Report
from conversation import transcript
from conversation.details import build_entry
from conversation.models import OPEN_STATUSES, Message, Request, Session, SessionState

SESSION_MISSING = "its session is missing"

SessionsByKey = dict[str, Session]  # indexed by the session's key in the file, which may differ from the stored key
Episode = tuple[Session, ChatMessage]


class SessionWriter:
    """Stores the session, message and state records of one import, and counts the results in `report`."""

    def __init__(self, destination: ImportDestination, report: Report) -> None:
        self.principal = destination.principal
        self.report = report
        self.renamed_keys: dict[str, str] = {}  # maps a key in the file to its replacement, after a collision
        self.message_counts: Counter[str] = Counter()  # messages read per turn of the current session

    def write_batch(self, batch: Sequence[Record]) -> tuple[SessionsByKey, list[Episode]]:
        """Store the records in `batch`. Return their sessions, and the messages to save as episodes."""
        lines = [record for record in batch if isinstance(record, SessionLine)]
        keys = {key for record in batch for name in ("session", "parent") if (key := getattr(record, name, None))}
        sessions = self._lock_sessions(keys | {line.key for line in lines})
        self._create_sessions(lines, sessions)
        episodes = self._append_messages(batch, sessions)
        self._restore_state(batch, sessions)
        return sessions, episodes

    def _lock_sessions(self, keys: set[str]) -> SessionsByKey:
        """Load the sessions for `keys` with admission's row lock, so that no turn starts while messages are added."""
        file_keys = {self.renamed_keys.get(key, key): key for key in keys}
        rows = Session.objects.filter(principal=self.principal, key__in=file_keys).select_for_update(no_key=True)
        return {file_keys[session.key]: session for session in rows}

    def _create_sessions(self, lines: list[SessionLine], sessions: SessionsByKey) -> None:
        """Create the missing sessions and add them to `sessions`. Derive a new key on a key collision."""
        new_sessions: list[Session] = []
        for line in lines:
            existing_session = sessions.get(line.key)
            if (
                existing_session
                and existing_session.created_at != line.created_at
                and not isinstance(line, ChatSession)
            ):
                self.renamed_keys[line.key] = uuid5(NAMESPACE_OID, f"{line.key} {line.created_at}").hex
                del sessions[line.key]
                sessions.update(self._lock_sessions({line.key}))
            if line.key in sessions:
                self.report.record_skip(ALREADY_IMPORTED)
                continue
            parent = sessions.get(line.parent or "")
            if parent and parent.pk is None:
                self._insert_sessions(new_sessions)
            fields = asdict(line) | {"key": self.renamed_keys.get(line.key, line.key), "parent": parent}
            new_sessions.append(sessions.setdefault(line.key, Session(principal=self.principal, **fields)))
        self._insert_sessions(new_sessions)

    def _insert_sessions(self, new_sessions: list[Session]) -> None:
        """Insert `new_sessions`, then clear the list."""
        self.report.added["sessions"] += len(Session.objects.bulk_create(new_sessions))
        new_sessions.clear()

    def _append_messages(self, batch: Sequence[Record], sessions: SessionsByKey) -> list[Episode]:
        """Append the missing messages to sessions that have no open request, and return those to save as episodes."""
        episodes: list[Episode] = []
        missing_messages = self._find_missing_messages(batch, sessions)
        open_requests = Request.objects.filter(principal=self.principal, status__in=OPEN_STATUSES)
        busy_session_ids = set(open_requests.values_list("session", flat=True)) if missing_messages else set()
        for session, lines in missing_messages.items():
            if session.pk in busy_session_ids:
                self.report.record_skip("its session has a turn running; import again later", count=len(lines))
                continue
            new_messages = [
                transcript.NewMessage(
                    build_entry(line.role, line.content, line.details), line.request_key, line.created_at
                )
                for line in lines
            ]
            self.report.added["messages"] += len(transcript.append_messages(session, new_messages))
            if isinstance(lines[-1], ChatMessage) and lines[-1].created_at > session.last_active:
                Session.objects.filter(pk=session.pk).update(last_active=lines[-1].created_at)
            episodes += [
                (session, line) for line in lines if isinstance(line, ChatMessage) and line.episode_text.strip()
            ]
        return episodes

    def _find_missing_messages(
        self, batch: Sequence[Record], sessions: SessionsByKey
    ) -> dict[Session, list[MessageLine]]:
        """Return the messages that are not stored yet, identifying each by its request key and index in that turn."""
        rows = Message.objects.filter(session__in=sessions.values()).values_list("session", "request_key")
        request_keys = {record.request_key for record in batch if isinstance(record, MessageLine)}
        count_rows = rows.filter(request_key__in=request_keys).annotate(Count("pk"))
        stored_counts = Counter({(session_id, key): count for session_id, key, count in count_rows})
        missing_messages: dict[Session, list[MessageLine]] = defaultdict(list)
        for line in batch:
            if isinstance(line, SessionLine):
                self.message_counts.clear()
            elif isinstance(line, MessageLine):
                self.message_counts[line.request_key] += 1
                if (session := sessions.get(line.session)) is None:
                    self.report.record_skip(SESSION_MISSING)
                elif self.message_counts[line.request_key] <= stored_counts[session.pk, line.request_key]:
                    self.report.record_skip(ALREADY_IMPORTED)
                else:
                    stored_counts[session.pk, line.request_key] += 1
                    missing_messages[session].append(line)
        return missing_messages

    def _restore_state(self, batch: Sequence[Record], sessions: SessionsByKey) -> None:
        states, actor_states = [], []
        for line in batch:
            if not isinstance(line, StateLine | ActorStateLine):
                continue
            fields = asdict(line) | {"session": sessions.get(line.session or "")}
            if line.session and not fields["session"]:
                self.report.record_skip(SESSION_MISSING)
            elif isinstance(line, StateLine):
                states.append(SessionState(**fields))
            else:
                actor_states.append(ActorState(principal=self.principal, **fields))
        SessionState.objects.bulk_create(states, ignore_conflicts=True)
        ActorState.objects.bulk_create(actor_states, ignore_conflicts=True)
