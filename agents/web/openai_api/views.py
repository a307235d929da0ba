"""The views of `/v1/models` and `/v1/chat/completions`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponseBase, JsonResponse
from django.views.decorators.csrf import csrf_exempt

from agents.core.actor import Context, PromptOptions
from agents.core.conf import AgentSettings
from agents.core.payloads import parse_json, validate_payload
from agents.core.registry import is_within, registry
from agents.dispatch.dispatcher import dispatch_op
from agents.policy import access
from agents.policy.profiles import get_profile, list_profile_keys
from agents.web.api.auth import TokenOrCookieAuth
from agents.web.api.requests import release_db_connection
from agents.web.api.root import to_matrix_error
from agents.web.api.streams import build_event_stream_response
from agents.web.openai_api.body import CompletionBody, Metadata
from agents.web.openai_api.history import Turn, split_into_turns
from agents.web.openai_api.replies import CompletionEncoder, build_openai_error_response
from agents.web.openai_api.session_matching import SessionMatch, find_retried_request, match_session
from conversation.db.connections import run_in_db
from conversation.errors import Invalid, MatrixError, NotFound
from conversation.models import Principal, Request, Session
from conversation.tracing import generate_id

View = Callable[..., Coroutine[Any, Any, HttpResponseBase]]


def define_endpoint(*methods: str) -> Callable[[View], View]:
    """Return a view decorator that allows `methods`, passes the caller's principal, and formats errors as OpenAI's.

    The view is exempt from the CSRF middleware, because authentication does the CSRF check for a cookie.
    """

    def decorate(view: View) -> View:
        @csrf_exempt
        @wraps(view)
        async def handle_request(request: HttpRequest, **path_params: str) -> HttpResponseBase:
            try:
                AgentSettings.load().require_endpoint("openai")
                if request.method not in methods:
                    raise NotFound("The routes are POST /v1/chat/completions and GET /v1/models.", code="unknown_url")
                return await view(request, await TokenOrCookieAuth()(request), **path_params)
            except Exception as error:
                return build_openai_error_response(to_matrix_error(error))

        return handle_request

    return decorate


@define_endpoint("GET")
async def get_models(request: HttpRequest, principal: Principal, name: str = "") -> HttpResponseBase:
    """Return the model called `name`, or without `name` list the actors that `principal` may use."""
    if name:
        await run_in_db(_build_session, principal, name)
        return JsonResponse(_build_model_object(name))
    has_permission = access.build_permission_checker(principal)
    actors = sorted(
        (actor for actor in registry if _is_listed_as_model(actor.mount)), key=lambda actor: not actor.promptable
    )
    models = await run_in_db(
        lambda: [_build_model_object(actor.mount) for actor in actors if has_permission(actor.permission)]
    )
    return JsonResponse({"object": "list", "data": models})


# No method is allowed, so every request gets the `unknown_url` error.
reject_unknown_route = define_endpoint()(get_models)


def _build_model_object(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "matrix"}


def _is_listed_as_model(mount: str) -> bool:
    return not is_within(mount, "system")


def _build_session(principal: Principal, model: str, *, uses_memory: bool = True) -> Session:
    """Return an unsaved session for `model`, which is `mount` or `mount:profile`. Raise NotFound if it is unknown."""
    mount, _, profile_key = model.partition(":")
    actor = (
        access.get_permitted_actor(principal, mount) if registry.find(mount) and _is_listed_as_model(mount) else None
    )
    if actor is None or (profile_key and profile_key not in list_profile_keys(actor)):
        raise NotFound(f"There is no model {model!r}. /v1/models lists them.", code="model_not_found")
    profile_key = get_profile(actor, profile_key).key
    return Session(
        principal=principal, key=generate_id(), target_key=mount, profile_key=profile_key, uses_memory=uses_memory
    )


@define_endpoint("POST")
async def create_completion(request: HttpRequest, principal: Principal) -> HttpResponseBase:
    """Run a turn for the last message, or join the turn that a retry repeats, and return its completion."""
    body = validate_payload(CompletionBody, parse_json(request.body))
    metadata = body.metadata or Metadata(sessionId=None)
    turns = split_into_turns(body.entries, body.model, body.user, metadata.session_id, metadata.memory)
    await release_db_connection(request)
    is_retry = request.headers.get("X-Stainless-Retry-Count", "0") != "0"
    retried_request = await run_in_db(find_retried_request, principal, turns[-1]) if is_retry else None
    encoder = CompletionEncoder(retried_request or await _admit_prompt(principal, body, metadata, turns), body.model)
    if body.stream:
        include_usage = bool(body.stream_options and body.stream_options.include_usage)
        return build_event_stream_response(request, encoder.stream_events(include_usage=include_usage))
    return await encoder.build_response()


async def _admit_prompt(principal: Principal, body: CompletionBody, metadata: Metadata, turns: list[Turn]) -> Request:
    """Send the prompt of the last of `turns` to the matching session, and return the admitted request."""
    prompt = turns[-1].entries[0].content

    def resolve_session() -> tuple[Session, SessionMatch]:
        new_session = _build_session(principal, body.model, uses_memory=metadata.memory)
        if metadata.session_id:
            return new_session, SessionMatch(metadata.session_id)
        return new_session, match_session(new_session, turns[:-1], prompt)

    new_session, session_match = await run_in_db(resolve_session)
    payload = {
        "prompt": prompt,
        "sessionId": session_match.session_key,
        "profileKey": new_session.profile_key if ":" in body.model else None,
        "requestId": turns[-1].generate_request_key(),
        "memory": None if metadata.memory else False,
    }
    admitted_requests: list[Request] = []
    ctx = Context(
        principal,
        prompt_options=PromptOptions(
            body.instructions, session_match.should_learn, on_admitted=admitted_requests.append
        ),
    )
    try:
        await dispatch_op(ctx, new_session.target_key, "$prompt", payload)
    except MatrixError:
        await run_in_db(session_match.roll_back)
        raise
    if not admitted_requests:
        raise Invalid("This site's prompt router keeps no frames, so there is no reply to send.")
    return admitted_requests[0]
