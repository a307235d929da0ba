"""The JSON API: its routers, body parser and error handling."""

from typing import Any

from django.core.exceptions import BadRequest, RequestDataTooBig, SuspiciousOperation
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.multipartparser import MultiPartParserError
from django.views.decorators.csrf import csrf_exempt
from ninja import Swagger
from ninja.errors import HttpError, ValidationError, ValidationErrorContext
from ninja.parser import Parser

from agents.core.payloads import parse_object
from agents.dispatch.dispatcher import to_public_error
from agents.web.api import account, memories, requests, sessions, transfer
from agents.web.api.auth import TokenOrCookieAuth
from agents.web.api.document import DocumentedAPI
from agents.web.api.unknown_fields import reject_unknown_body_fields, reject_unknown_query_parameters
from conversation.errors import Invalid, MatrixError, NotFound, TooLarge


class SanitizingParser(Parser):
    """Parses request bodies with the same sanitizing and depth limit as all other JSON input."""

    def parse_body(self, request: HttpRequest) -> dict[str, Any]:
        """Return the body of `request`, which must be a JSON object."""
        return parse_object(request.body, "The body must be a JSON object.")


class MatrixAPI(DocumentedAPI):
    """The API, with validation errors that report unknown fields first."""

    def validation_error_from_error_contexts(
        self, error_contexts: list[ValidationErrorContext[Any]]
    ) -> ValidationError:
        """Report an unknown field before other errors, because a misspelled field is often also a missing one."""
        reject_unknown_body_fields(error_contexts)
        return super().validation_error_from_error_contexts(error_contexts)


api = MatrixAPI(
    title="Matrix",
    version="1",
    description="Durable agent sessions and scoped memory. An error is `{ok: false, error: {code, message}}`.",
    urls_namespace="matrix:api",
    auth=TokenOrCookieAuth(),
    docs=Swagger(settings={"validatorUrl": None}),
    parser=SanitizingParser(),
)
api.add_decorator(reject_unknown_query_parameters)
for module in (requests, sessions, memories, account, transfer):
    api.add_router("", module.router)


def to_matrix_error(error: Exception) -> MatrixError:
    """Convert any exception, including those of Django and ninja, to a MatrixError that is safe to send."""
    match error:
        case HttpError(__cause__=MatrixError() | SuspiciousOperation() as cause):  # ninja wraps what the parser raises
            return to_matrix_error(cause)
        case HttpError():
            return Invalid(str(error))
        case RequestDataTooBig():
            return TooLarge("The request's body is too large.")
        case SuspiciousOperation() | BadRequest() | MultiPartParserError():
            return Invalid("The request is malformed.")
        case ValidationError():
            # Strip the prefix of `loc`: the source (such as "query") and, for a body, the view's argument name.
            return Invalid.from_problems(
                {**detail, "loc": detail["loc"][2 if detail["loc"][0] == "body" else 1 :]} for detail in error.errors
            )
    return to_public_error(error)


def build_error_response(request: HttpRequest, error: Any) -> HttpResponse:
    """Return the JSON response for the exception `error`, with the headers that its status requires."""
    matrix_error = to_matrix_error(error)
    headers_by_status = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}
    return JsonResponse(
        matrix_error.to_dict(), status=matrix_error.status, headers=headers_by_status.get(matrix_error.status)
    )


for exception_class in (Exception, HttpError, ValidationError):
    api.add_exception_handler(exception_class, build_error_response)


@csrf_exempt
def reject_unknown_route(request: HttpRequest, route: str) -> HttpResponse:
    """Respond with a JSON 404 error for a path under the API's prefix that matches no route."""
    return build_error_response(request, NotFound("There is no such route. /api/v1/docs lists them."))
