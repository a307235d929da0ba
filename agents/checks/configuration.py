"""Checks of the MATRIX settings, and of how the project wires Matrix in."""

from collections.abc import Iterator
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.contrib.auth.views import LoginView
from django.core.checks import CheckMessage, Error, Warning, register
from django.shortcuts import resolve_url
from django.template import TemplateDoesNotExist
from django.template.loader import get_template
from django.urls import NoReverseMatch, Resolver404, get_script_prefix, resolve, reverse
from pydantic import ValidationError
from pydantic_settings import SettingsError

from agents.core.conf import AgentSettings
from agents.core.registry import registry
from agents.mcp import McpActor
from agents.providers import get_provider_chain
from agents.providers.pydantic_ai_adapter.provider import PydanticAIProvider
from agents.runtime.telemetry.conf import TelemetrySettings
from conversation.conf import Settings, get_declared_settings
from conversation.errors import MatrixError

INVALID_VALUE_HINT = "Correct it in the MATRIX dict or the environment."


def _get_settings_classes() -> list[type[Settings]]:
    import_module("memory.conf")
    return Settings.__subclasses__()


def find_invalid_settings() -> Iterator[CheckMessage]:
    """Yield an error for each invalid setting. Called at startup, because servers run no system checks."""
    if not isinstance(getattr(settings, "MATRIX", {}), dict):
        yield Error("MATRIX is not a dict.", 'Write MATRIX = {"MODEL": ...}.', id="matrix.E003")
        return
    for settings_class in _get_settings_classes():
        try:
            settings_class.load()
        except SettingsError as error:
            yield Error(f"A MATRIX_ variable is not JSON: {error}.", INVALID_VALUE_HINT, id="matrix.E003")
        except ValidationError as error:
            for detail in error.errors():
                name, *nested_keys = map(str, detail["loc"] or ["*"])
                setting_path = ".".join([f"MATRIX_{name.upper()}", *nested_keys])
                yield Error(
                    f"{setting_path}: {detail['msg'].removeprefix('Value error, ')}.",
                    INVALID_VALUE_HINT,
                    id="matrix.E003",
                )


@register("matrix")
def check_unknown_keys(**_: Any) -> list[CheckMessage]:
    """Report `MATRIX` keys that name no setting."""
    fields = [field for settings_class in _get_settings_classes() for field in settings_class.model_fields.items()]
    known_keys = sorted(
        {name.upper() for name, field in fields if not field.validation_alias}
    )  # those are variables only
    errors: list[CheckMessage] = []
    for key in sorted({name.upper() for name in get_declared_settings()} - set(known_keys)):
        close_matches = get_close_matches(key, known_keys, n=1)
        hint = f"Did you mean {close_matches[0]}?" if close_matches else f"The keys are {', '.join(known_keys)}."
        errors.append(Error(f"MATRIX has no key {key}.", hint, id="matrix.E004"))
    return errors


@register("matrix")
def check_model_name(**_: Any) -> list[CheckMessage]:
    """Report a configured model that no provider can serve."""
    try:
        for provider in get_provider_chain():
            if isinstance(provider, PydanticAIProvider):
                provider.find_vendor_factory()
    except MatrixError as error:
        problem, _stop, hint = error.message.partition(". ")
        return [Error(f"{problem}.", hint, id="matrix.E005")]
    return []


@register("matrix")
def check_extras(**_: Any) -> list[CheckMessage]:
    """Report missing packages that enabled features need."""
    config = AgentSettings.load()
    uses_mcp = "mcp" in (config.features or ()) or any(issubclass(actor, McpActor) for actor in registry)
    required_extras = [("mcp", "MCP", "mcp")] if uses_mcp else []
    if TelemetrySettings.load().is_on:
        required_extras.append(("otel", "Telemetry, unless TELEMETRY is False,", "opentelemetry.sdk"))
    return [
        Error(
            f"{feature} needs a package that is missing.",
            f"pip install 'django-matrix-agents[{extra}]'",
            id="matrix.E006",
        )
        for extra, feature, module in required_extras
        if not is_installed(module)
    ]


def is_installed(module: str) -> bool:
    """Return whether `module` can be found."""
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent is missing too
        return False


@register("matrix")
def check_integration(**_: Any) -> list[CheckMessage]:
    """Warn about missing URLs, apps and settings in the host project."""
    return [Warning(problem, hint, id=f"matrix.W{number:03}") for number, problem, hint in _find_integration_problems()]


def _find_integration_problems() -> Iterator[tuple[int, str, str]]:
    try:
        reverse("matrix:inbox")
    except NoReverseMatch, AttributeError:
        yield 1, "Matrix's URLs are not included.", 'Add path("assistant/", include("agents.urls")) to urlpatterns.'
    if not _is_asgi_application_wrapped():
        yield (
            2,
            "The ASGI application is not wrapped, so no turn runs and no websocket opens.",
            "In asgi.py write application = agents.asgi.with_matrix(application), and name it in ASGI_APPLICATION.",
        )
    for app, assets in (("django.contrib.staticfiles", "the chat's scripts"), ("ninja", "the API's documentation")):
        if not apps.is_installed(app):
            yield 3, f"Without the app {app}, this site does not serve {assets}.", "Add it to INSTALLED_APPS."
    config = AgentSettings.load()
    if not (config.is_feature_enabled("tokens") or config.authenticate) and (
        config.is_feature_enabled("mcp") or config.is_feature_enabled("openai")
    ):
        yield 4, "No client can sign in to /mcp or /v1.", 'Add "tokens" to FEATURES, or name an AUTHENTICATE function.'
    if not settings.USE_TZ:
        yield 5, "Matrix's admin pages fail on times that have no zone.", "Set USE_TZ = True."
    if problem := _find_login_problem():
        yield 6, problem, "Set LOGIN_URL to your sign-in page, or add one as in step 2 of docs/django.md."


def _find_login_problem() -> str:
    """Return why a signed-out visitor of the chat would reach no sign-in page, or an empty string."""
    try:
        url = urlsplit(resolve_url(settings.LOGIN_URL))
        if url.netloc:  # another site's page
            return ""
        view = resolve("/" + url.path.removeprefix(get_script_prefix()).lstrip("/")).func
        if getattr(view, "view_class", None) is LoginView:
            get_template(getattr(view, "view_initkwargs", {}).get("template_name") or str(LoginView.template_name))
    except NoReverseMatch, Resolver404, AttributeError:
        return f"No page answers at LOGIN_URL ({settings.LOGIN_URL}), where the chat sends a signed-out visitor."
    except TemplateDoesNotExist as error:
        return f"The sign-in page at LOGIN_URL has no template {error}."
    return ""


def _is_asgi_application_wrapped() -> bool:
    """Search the ASGI module's source for `with_matrix`: an import would build the application on every command."""
    module = (getattr(settings, "ASGI_APPLICATION", None) or "").rpartition(".")[0]
    spec = find_spec(module) if module and is_installed(module) else None
    return bool(spec and spec.origin and b"with_matrix(" in Path(spec.origin).read_bytes())
