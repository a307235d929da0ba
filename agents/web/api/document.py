"""Generates the OpenAPI document's responses from the return annotations of the routes.

ninja's `response=` is not used, because it validates and copies each response. mypy checks the builders instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
from ninja import NinjaAPI, Router
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from conversation.errors import ErrorResponse
from conversation.frame_data import DATA_TYPES
from conversation.frames import ActivityFrame

REF_TEMPLATE = "#/components/schemas/{name}"


@dataclass(frozen=True)
class ResponseSpec:
    """`Annotated` metadata for a route that returns an `HttpResponse`. For a stream, `schema` is that of one item."""

    schema: Any
    status: int = 200
    media_type: str = "application/json"


def get_response_specs(view: Callable[..., Any]) -> list[ResponseSpec]:
    """Return the successful responses that the return annotation of `view` declares."""
    annotation = get_type_hints(view, include_extras=True)["return"]
    return [spec for spec in get_args(annotation) if isinstance(spec, ResponseSpec)] or [ResponseSpec(annotation)]


class DocumentedAPI(NinjaAPI):
    """A NinjaAPI whose OpenAPI document describes the responses of each route."""

    def get_openapi_operation_id(self, operation: Operation) -> str:
        """Return the route's `operation_id`, or else its function's name. Generated clients depend on these ids."""
        return operation.operation_id or str(operation.view_func.__name__)

    def get_operation_url_name(self, operation: Operation, router: Router) -> str:
        """Return the operation id, so that a route has the same name in `reverse()` as in the document."""
        return self.get_openapi_operation_id(operation)

    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        """Return ninja's document, with the responses of each route and the schemas that they refer to."""
        document = super().get_openapi_schema(**options)
        specs = {
            self.get_openapi_operation_id(operation): get_response_specs(operation.view_func)
            for _, router in self._routers
            for path in router.path_operations.values()
            for operation in path.operations
        }
        types = [member for route in specs.values() for spec in route for member in _split_union(spec)]
        references, components = _build_components([ErrorResponse, *types])
        document["components"]["schemas"] |= components
        for methods in document["paths"].values():
            for route in methods.values():
                route["responses"] = _build_responses(specs[route["operationId"]], references)
        return document


def _build_components(types: list[Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Return the JSON Schema of each of `types`, and the named schemas that those refer to."""
    types = [*types, ActivityFrame, *DATA_TYPES.values()]
    schemas, components = msgspec.json.schema_components(types, ref_template=REF_TEMPLATE)
    references = dict(zip(types, schemas, strict=True))
    # `ActivityFrame.data` is declared as `Any`, because its type depends on two other fields.
    components[ActivityFrame.__name__]["oneOf"] = [
        {
            "title": f"{kind} {phase}",
            "properties": {"kind": {"const": kind}, "phase": {"const": phase}, "data": references[data_type]},
            "required": ["data"],
        }
        for (kind, phase), data_type in DATA_TYPES.items()
    ]
    return references, components


def _split_union(spec: ResponseSpec) -> tuple[Any, ...]:
    """Return the alternatives in `spec.schema`. msgspec cannot describe a union of TypedDicts as one type."""
    return get_args(spec.schema) if get_origin(spec.schema) is Union else (spec.schema,)


def _build_event_schema(data_schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of one server-sent event, whose `data` field is JSON text that matches `data_schema`."""
    data = {"type": "string", "contentMediaType": "application/json", "contentSchema": data_schema}
    return {"type": "object", "properties": {"id": {"type": "string"}, "data": data}, "required": ["data"]}


def _build_responses(specs: list[ResponseSpec], references: dict[Any, Any]) -> dict[int | str, Any]:
    """Return the OpenAPI `responses` object of a route with `specs`, including the error responses."""
    responses: dict[int | str, Any] = {}
    for spec in specs:
        schemas = [references[member] for member in _split_union(spec)]
        response = responses.setdefault(spec.status, {"description": HTTPStatus(spec.status).phrase, "content": {}})
        schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
        is_event_stream = spec.media_type == "text/event-stream"
        response["content"][spec.media_type] = {"schema": _build_event_schema(schema) if is_event_stream else schema}
    error = {"description": "Error", "content": {"application/json": {"schema": references[ErrorResponse]}}}
    return responses | {"4XX": error, "5XX": error}
