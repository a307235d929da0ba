"""What must hold before Django can load the apps, and so before it can run any check."""

from collections.abc import Iterable, Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured

REQUIRED_APPS = ("django.contrib.auth", "procrastinate.contrib.django", "conversation", "memory")


def find_installation_errors() -> Iterator[CheckMessage]:
    """Yield an error for each missing app and conflicting package."""
    entries = [f"{entry}." for entry in settings.INSTALLED_APPS]  # one may name a config class inside its app
    if missing := [app for app in REQUIRED_APPS if not any(entry.startswith(f"{app}.") for entry in entries)]:
        yield Error(f"Matrix needs the apps {missing}.", "Add them to INSTALLED_APPS.", id="matrix.E001")
    for name in ("conversation", "memory"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parents[1] != Path(__file__).resolve().parents[2]:
            yield Error(
                f"{spec.origin} hides Matrix's own package `{name}`.",
                f"Rename it, or move it into another package, such as mysite.{name}.",
                id="matrix.E007",
            )
    if any(True for _ in distributions(name="openai-agents")):
        yield Error(
            "openai-agents is installed. It and Matrix both own the package `agents`, and overwrite each other.",
            "Keep them in separate environments. Here: pip uninstall openai-agents, "
            "then install Matrix again with pip's --force-reinstall.",
            id="matrix.E002",
        )


def raise_for_errors(errors: Iterable[CheckMessage]) -> None:
    """Raise `ImproperlyConfigured` if there are any `errors`."""
    if lines := [f"{error.msg} {error.hint} ({error.id})" for error in errors]:
        raise ImproperlyConfigured("\n".join(lines))
