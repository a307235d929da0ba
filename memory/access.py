"""Writes the access log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from conversation.errors import MatrixError
from conversation.models import Principal
from memory.models import AccessRecord, Memory
from memory.scopes import Reader

STAFF_ACTOR = "admin"  # `AccessRecord.actor` of a read by staff


def log_access(reader: Reader, action: str, memories: Iterable[Memory]) -> None:
    """Log access to those of `memories` that were saved at a mount other than the reader's."""
    if cross_actor_ids := [memory.pk for memory in memories if memory.mount != reader.place.mount]:
        _create_record(reader, action, memory_ids=cross_actor_ids)


def log_and_raise(reader: Reader, action: str, error: MatrixError, memory_ids: Sequence[int] = ()) -> NoReturn:
    """Log a refused access and raise `error`. Call it outside a transaction, which would roll the record back."""
    bigint_ids = [pk for pk in memory_ids if 0 <= pk < 2**63]
    _create_record(reader, action, memory_ids=bigint_ids, refused=True, detail=error.message)
    raise error


def log_staff_read(
    staff: Principal,
    action: str,
    memories: Iterable[Memory] = (),
    *,
    owner: Principal | None = None,
    detail: str = "",
) -> None:
    """Log that `staff` read other users' `memories`, or other data of `owner`, such as a session."""
    ids_by_owner: dict[int | None, list[int]] = defaultdict(list, {owner.pk: []} if owner else {})
    for memory in memories:
        ids_by_owner[memory.principal_id].append(memory.pk)
    log_staff_access(
        staff, action, {owner_id: {"memory_ids": ids, "detail": detail} for owner_id, ids in ids_by_owner.items()}
    )


def log_staff_access(staff: Principal, action: str, fields_by_owner: Mapping[int | None, Mapping[str, object]]) -> None:
    """Write one `AccessRecord` per owner id, with that owner's fields. Shared data and `staff`'s own are not logged."""
    AccessRecord.objects.bulk_create(
        AccessRecord(owner_id=owner_id, principal=staff, actor=STAFF_ACTOR, action=action, **fields)
        for owner_id, fields in fields_by_owner.items()
        if owner_id not in (None, staff.pk)
    )


def _create_record(reader: Reader, action: str, **fields: object) -> None:
    if principal_id := reader.place.principal_id:
        AccessRecord.objects.create(
            owner_id=principal_id,
            principal_id=principal_id,
            actor=reader.place.mount,
            action=action,
            scope="+".join(dict.fromkeys(reader.scopes)),
            trace_id=reader.trace_id,
            **fields,
        )
