"""List filters. None of them queries the table for its choices."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpRequest

from agents.admin import staff
from agents.core.registry import registry
from conversation.text import clean_text

PERIODS = {
    "last hour": timedelta(hours=1),
    "last 24 hours": timedelta(days=1),
    "last 7 days": timedelta(days=7),
    "last 30 days": timedelta(days=30),
}


class Filter(SimpleListFilter):
    """A filter with one query parameter, shown as a select or a text input."""

    default = ""
    only_when_set = False  # if true, the filter is hidden until a link sets its parameter

    def get_options(self) -> Iterable[str]:
        """Return the selectable values. If there are none, the filter is a text input."""
        return ()

    def get_condition(self, value: str) -> Q:
        """Return the condition that selects the rows matching `value`."""
        raise NotImplementedError

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        """Return the options as Django's (value, label) pairs."""
        return [(option, option) for option in self.get_options()]

    def has_output(self) -> bool:
        """Return whether the filter is shown and applied."""
        return bool(self.value()) or not self.only_when_set

    def value(self) -> str:
        """Return the sanitized parameter, or `default`."""
        return clean_text(super().value() or self.default).strip()

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """Apply the filter. An invalid value matches no row."""
        try:
            return queryset.filter(self.get_condition(self.value())) if self.value() else queryset
        except KeyError, ValueError, ValidationError:  # the value is invalid for this field
            return queryset.none()


def _create_filter(name: str, condition: Callable[[str], Q], **attributes: Any) -> type[Filter]:
    class_attributes = {"title": name.capitalize(), "parameter_name": name, "get_condition": staticmethod(condition)}
    return type(f"{name.capitalize()}Filter", (Filter,), class_attributes | attributes)


def by_choice(name: str, conditions: Mapping[str, Q], default: str = "") -> type[Filter]:
    """Create a filter whose options are the keys of `conditions`."""
    return _create_filter(name, conditions.__getitem__, get_options=staticmethod(conditions.keys), default=default)


def by_field_choice(field: str, values: Iterable[str]) -> type[Filter]:
    """Create a filter that matches `field` against one of `values`."""
    return by_choice(field, {value: Q(**{field: value}) for value in values})


def by_exact_value(name: str, field: str, *, only_when_set: bool = True) -> type[Filter]:
    """Create a text filter, with the parameter `name`, that matches `field` exactly."""
    return _create_filter(name, lambda value: Q(**{field: value}), only_when_set=only_when_set)


def by_actor(field: str) -> type[Filter]:
    """Create a filter that matches `field` against a registered mount."""
    get_mounts = staticmethod(lambda: [actor.mount for actor in registry])
    return _create_filter("actor", lambda mount: Q(**{field: mount}), get_options=get_mounts)


def by_user(field: str = "principal", name: str = "user") -> type[Filter]:
    """Create a text filter that matches the principal in `field` by username."""
    # The ids are fetched first, so that the query planner can use their statistics.
    return _create_filter(
        name, lambda username: Q(**{f"{field}__in": list(staff.find_principals(username).values_list("pk", flat=True))})
    )


def by_period(field: str) -> type[Filter]:
    """Create a filter that keeps the rows whose `field` is within one of `PERIODS`."""
    return by_choice("period", {label: Q(**{f"{field}__gte": Now() - duration}) for label, duration in PERIODS.items()})
