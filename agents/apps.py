"""The app's configuration and start-up wiring."""

from importlib import import_module
from typing import Any

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

from agents.checks import installation


class AgentsConfig(AppConfig):
    """Checks the installation, then registers the actors, signal receivers and system checks."""

    name = "agents"
    label = "matrix_agents"
    verbose_name = "Agents"
    default_auto_field = "django.db.models.BigAutoField"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        installation.raise_for_errors(
            installation.find_installation_errors()
        )  # these would break the import of our models

    def ready(self) -> None:
        """Validate the settings, discover the actors, and connect receivers, checks and telemetry."""
        from agents.checks import configuration
        from agents.core import log_filters
        from agents.mcp.actor import mount_configured_servers
        from agents.runtime import telemetry

        installation.raise_for_errors(configuration.find_invalid_settings())
        for module in ("agents.policy.identity", "agents.checks.database", "agents.checks.actors"):
            import_module(module)  # for its receivers or checks
        discover_actors()
        mount_configured_servers()
        telemetry.connect_signals()
        log_filters.install_disconnect_filter()


def discover_actors() -> None:
    """Import the built-in actors, the modules in MATRIX_ACTORS, and each installed app's `actors` module."""
    from agents.core.conf import AgentSettings

    settings = AgentSettings.load()
    built_in_modules = ["router", "memory", "registry", *(["assistant"] if settings.standalone else [])]
    for module in (*(f"agents.system.{name}" for name in built_in_modules), *settings.actors):
        import_module(module)
    autodiscover_modules("actors")
