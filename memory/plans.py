"""Creates and updates plans. A principal has at most one active plan per mount."""

import json
from collections.abc import Collection, Sequence
from typing import Annotated, Any

from django.db import IntegrityError
from django.utils import timezone
from pydantic import BaseModel, Field, StringConstraints, ValidationError, model_validator

from conversation.db.connections import execute_sql, short_transaction
from conversation.errors import Conflict, Invalid, NotFound
from conversation.text import clean_json
from memory.models import Plan, PlanStatus

MAX_STEPS = 100


class Step(BaseModel):
    """One step of a plan."""

    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
    done: bool = False

    @model_validator(mode="before")
    @classmethod
    def _coerce_text(cls, value: Any) -> Any:
        return clean_json({"text": value} if isinstance(value, str) else value)


class Outline(BaseModel):
    """The validated title and steps of a plan."""

    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    steps: list[Step] = Field(max_length=MAX_STEPS)


Steps = Sequence[Step | str | dict[str, Any]]


def validate_outline(title: str, steps: Steps) -> dict[str, Any]:
    """Return `title` and `steps` as `Plan` field values. Raises `Invalid` if they fail validation."""
    try:
        return Outline.model_validate({"title": clean_json(title), "steps": steps}).model_dump()
    except ValidationError as error:
        raise Invalid.from_validation_error(error) from None


def create(principal_id: int, mount: str, title: str, steps: Steps = ()) -> Plan:
    """Create the active plan of `principal_id` at `mount`. Raises `Conflict` if there already is one."""
    try:
        with short_transaction():
            return Plan.objects.create(principal_id=principal_id, mount=mount, **validate_outline(title, steps))
    except IntegrityError:
        raise Conflict("A plan is already active here. Update or complete it first.") from None


def active(principal_id: int, mount: str) -> Plan | None:
    """Return the active plan of `principal_id` at `mount`, or None."""
    return Plan.objects.filter(principal=principal_id, mount=mount, status=PlanStatus.ACTIVE).first()


def load_active_plan_dict(principal_id: int, mount: str) -> dict[str, Any] | None:
    """Return the active plan for a turn's prompt. It uses raw SQL, because the ORM would cost more than the query."""
    rows = execute_sql(
        "SELECT id, title, steps::text FROM matrix_memory_plan "
        "WHERE principal_id = %s AND mount = %s AND status = 'active'",
        [principal_id, mount],
    )
    return next(({"id": pk, "title": title, "steps": json.loads(steps)} for pk, title, steps in rows), None)


@short_transaction()
def update(
    principal_id: int,
    mount: str,
    *,
    title: str | None = None,
    steps: Steps | None = None,
    done: Collection[int] = (),
    plan_id: int | None = None,
) -> Plan:
    """Replace the active plan's title or steps, then mark the step numbers in `done` (1-based) as done."""
    plan = _lock_active_plan(principal_id, mount, plan_id)
    outline = validate_outline(plan.title if title is None else title, plan.steps if steps is None else steps)
    plan.title, plan.steps = outline["title"], outline["steps"]
    for number in done:
        if not 1 <= number <= len(plan.steps):
            raise Invalid(f"done: there is no step {number}; steps count from 1 to {len(plan.steps)}.")
        plan.steps[number - 1]["done"] = True
    plan.save()
    return plan


@short_transaction()
def complete(principal_id: int, mount: str, plan_id: int | None = None) -> Plan:
    """Mark the active plan as completed. Raises `NotFound` if there is none, or if its id is not `plan_id`."""
    plan = _lock_active_plan(principal_id, mount, plan_id)
    plan.status = PlanStatus.COMPLETED
    plan.save()
    return plan


def _lock_active_plan(principal_id: int, mount: str, plan_id: int | None) -> Plan:
    plans = Plan.objects.select_for_update()
    plan = plans.filter(principal=principal_id, mount=mount, status=PlanStatus.ACTIVE).first()
    if plan is None or plan_id not in (None, plan.pk):
        raise NotFound("No such active plan.")
    plan.updated_at = timezone.now()
    return plan
