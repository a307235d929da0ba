"""Rejects a body field or query parameter that a route does not declare, so that a typo is never ignored."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, get_args, get_type_hints

from django.http import HttpRequest
from ninja.errors import ValidationErrorContext
from ninja.params.models import Query
from pydantic import BaseModel, ConfigDict

from agents.core.payloads import list_field_names
from conversation.errors import Invalid, describe_unknown_field

type View = Callable[..., Any]


class StrictBody(BaseModel):
    """The base class of request bodies. It rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")


def check_field_names(names: Iterable[str], known_names: Collection[str], location: str) -> None:
    """Raise Invalid for the first of `names` that is not in `known_names`. `location` is the message's prefix."""
    for name in names:
        if name not in known_names:
            raise Invalid(f"{location}: {describe_unknown_field(name, known_names)}")


def reject_unknown_query_parameters(view: View) -> View:
    """Wrap `view` so that it raises Invalid for a query parameter that none of its `Query[...]` models has."""
    known_names = _list_query_parameters(view)

    @wraps(view)
    def call_sync(request: HttpRequest, **arguments: Any) -> Any:
        check_field_names(request.GET, known_names, "query")
        return view(request, **arguments)

    @wraps(view)
    async def call_async(request: HttpRequest, **arguments: Any) -> Any:
        return await call_sync(request, **arguments)

    return call_async if iscoroutinefunction(view) else call_sync


def _list_query_parameters(view: View) -> list[str]:
    names: list[str] = []
    for annotation in get_type_hints(view, include_extras=True).values():
        match get_args(annotation):
            case (model, Query()):
                names += list_field_names(model)
    return names


def reject_unknown_body_fields(contexts: Iterable[ValidationErrorContext[Any]]) -> None:
    """Raise Invalid for the first unknown field among the validation errors in `contexts`, if there is one."""
    for context in contexts:
        for error in context.pydantic_validation_error.errors():
            if error["type"] == "extra_forbidden":
                *path, name = error["loc"]
                message = describe_unknown_field(str(name), list_field_names(_get_nested_model(context.model, path)))
                location = ".".join(map(str, path[1:]))  # path[0] is the name of the view's argument
                raise Invalid(f"{location}: {message}" if location else message)


def _get_nested_model(model: Any, path: Sequence[str | int]) -> Any:
    """Return the model that validates the object at `path`, which consists of field names and list indexes."""
    for key in path:
        if isinstance(key, int):
            [model] = get_args(model)
        else:
            model = dict(zip(list_field_names(model), model.model_fields.values(), strict=True))[key].annotation
    return model
