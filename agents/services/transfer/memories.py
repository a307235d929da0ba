"""Store the memories and plans of an import batch, skipping those that already exist."""

from collections.abc import Sequence
from functools import cached_property

from django.db import transaction
from django.db.models import Q
from msgspec.structs import asdict

from agents.services.transfer.destination import ImportDestination
from agents.services.transfer.forgotten import ForgottenMemories
from agents.services.transfer.records import Fact, MemoryLine, PlanLine, Record
from agents.services.transfer.report import ALREADY_IMPORTED, Report
from agents.services.transfer.sessions import SESSION_MISSING, Episode, SessionsByKey
from memory import store, tasks
from memory.conf import MemorySettings
from memory.identity import MemoryKey, get_import_key, get_portable_key
from memory.indexing import passages
from memory.models import Kind, Level, Memory, Plan, PlanStatus, State

FORGOTTEN = "forgotten"
_LINK_FIELDS = ("superseded_by", "corrected_by")


class MemoryWriter:
    """Stores the memory and plan records of one import, and counts the results in `report`."""

    def __init__(self, destination: ImportDestination, report: Report) -> None:
        self.destination = destination
        self.principal = destination.principal
        self.report = report
        self.memory_ids_by_ref: dict[int, int] = {}  # maps a line's `ref` to the id of that memory's current version

    @cached_property
    def _forgotten_memories(self) -> ForgottenMemories:
        return ForgottenMemories(self.principal)

    def write_batch(self, batch: Sequence[Record], sessions: SessionsByKey, episodes: list[Episode]) -> None:
        """Store `episodes`, then the facts, memory lines and plans in `batch`."""
        self._save_episodes(episodes)
        self._save_facts([record for record in batch if isinstance(record, Fact)])
        lines = [record for record in batch if isinstance(record, MemoryLine)]
        # A line references only lines of a lower rank, or lines of an earlier batch.
        for rank in sorted({_get_link_rank(line) for line in lines}):
            self._restore_memories([line for line in lines if _get_link_rank(line) == rank], sessions)
        for record in batch:
            if isinstance(record, PlanLine):
                self._restore_plan(record)

    def _save_episodes(self, episodes: list[Episode]) -> None:
        """Save imported user messages as episodes, except those that were forgotten."""
        max_chars = MemorySettings.load().memory_max_chars
        drafts = [
            store.Draft(
                self.destination.get_session_location(session),
                line.episode_text.strip()[:max_chars],
                kind=Kind.EPISODE,
                created_at=line.created_at,
                request_key=line.request_key,
            )
            for session, line in episodes
            if session.uses_memory and self.destination.is_reachable(session.target_key)
        ]
        allowed_drafts = (
            [draft for draft in drafts if draft.to_memory() not in self._forgotten_memories]
            if self._forgotten_memories
            else drafts
        )
        self.report.record_skip(FORGOTTEN, count=len(drafts) - len(allowed_drafts))
        if allowed_drafts:
            self.report.added["memories"] += sum(
                saved.created for saved in store.save_many(allowed_drafts, embed=False)
            )

    def _save_facts(self, facts: list[Fact]) -> None:
        """Save new facts. Update a memory with the same external id only if the fact is newer."""
        if not facts:
            return
        drafts = [self.destination.build_draft(fact) for fact in facts]
        newer_drafts = []
        for fact, draft, (stored, created) in zip(facts, drafts, store.save_many(drafts, embed=False), strict=True):
            if created:
                self.report.added["memories"] += 1
            elif not fact.external_id or stored.state != State.CURRENT or stored.content == fact.content:
                self.report.record_skip(ALREADY_IMPORTED)
            elif fact.updated_at and fact.updated_at > stored.stated_at:
                newer_drafts.append(draft)
            else:
                self.report.record_skip("differs from the stored memory, and is not newer", fact.external_id)
        if newer_drafts:
            self.report.updated += len(store.save_many(newer_drafts, update=True, embed=False))

    def _restore_memories(self, lines: list[MemoryLine], sessions: SessionsByKey) -> None:
        """Insert the rows of `lines` unchanged, because `memory.store` rejects superseded and forgotten memories."""
        candidates = [(line, memory) for line in lines if (memory := self._build_memory(line, sessions))]
        memories_by_key = self._load_existing_memories([memory for _, memory in candidates])
        resolved_rows = [
            (line, memories_by_key.setdefault(get_import_key(memory), memory)) for line, memory in candidates
        ]
        new_memories = Memory.objects.bulk_create([memory for memory in memories_by_key.values() if memory.pk is None])
        self.memory_ids_by_ref.update(
            (line.ref, row.superseded_by_id or row.pk) for line, row in resolved_rows if line.ref is not None
        )
        self.report.added["memories"] += len(new_memories)
        self.report.record_skip(ALREADY_IMPORTED, count=len(candidates) - len(new_memories))
        if not passages.insert_passages([memory for memory in new_memories if memory.state == State.CURRENT], {}):
            transaction.on_commit(tasks.enqueue_embedding)

    def _build_memory(self, line: MemoryLine, sessions: SessionsByKey) -> Memory | None:
        """Build the unsaved memory for `line`, or report it as skipped and return None."""
        fields = asdict(line)
        del fields["ref"]
        fields |= {f"{name}_id": self.memory_ids_by_ref.get(fields.pop(name)) for name in _LINK_FIELDS}
        session = sessions.get(fields.pop("session"))
        memory = Memory(principal=self.principal, tenant=self.principal.tenant, **fields)
        if memory in self._forgotten_memories:
            self.report.record_skip(FORGOTTEN)
            return None
        if session:
            memory.session, memory.session_key = session, session.key
        elif line.session and (line.kind == Kind.EPISODE or line.level == Level.SESSION):
            self.report.record_skip(SESSION_MISSING)
            return None
        if line.state == State.SUPERSEDED and not fields["superseded_by_id"]:
            self.report.record_skip("the memory that replaced it is missing")
            return None
        return memory

    def _load_existing_memories(self, memories: list[Memory]) -> dict[MemoryKey, Memory]:
        """Return the stored rows that may duplicate `memories`, indexed by import key and by portable key."""
        turn_memories = [memory for memory in memories if memory.is_turn_episode]
        rows = Memory.objects.filter(
            Q(
                session__in={memory.session_id for memory in turn_memories},
                request_key__in={memory.request_key for memory in turn_memories},
            )
            | Q(external_id__in={memory.external_id for memory in memories} - {""}) & ~Q(external_id="")
            | Q(digest__in={memory.digest for memory in memories if not memory.is_turn_episode}),
            principal=self.principal,
        )
        # An edit keeps the previous content as a superseded row, which is what an older export's line matches.
        return {key: row for row in rows for key in (get_import_key(row), get_portable_key(row))}

    def _restore_plan(self, line: PlanLine) -> None:
        plans = Plan.objects.filter(principal=self.principal, mount=line.mount)
        if plans.filter(created_at=line.created_at).exists():
            self.report.record_skip(ALREADY_IMPORTED)
        elif line.status == PlanStatus.ACTIVE and plans.filter(status=PlanStatus.ACTIVE).exists():
            self.report.record_skip("another plan is active there", line.title)
        else:
            Plan.objects.create(principal=self.principal, **asdict(line))
            self.report.added["plans"] += 1


def _get_link_rank(line: MemoryLine) -> tuple[bool, bool]:
    """Return a sort key that orders `line` after the lines that it can reference."""
    return line.superseded_by is not None, line.corrected_by is not None
