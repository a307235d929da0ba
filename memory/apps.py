"""Django app configuration."""

from django.apps import AppConfig


class MemoryConfig(AppConfig):
    """The `memory` app, with a prefixed label that cannot collide with a host project's."""

    name = "memory"
    label = "matrix_memory"
    verbose_name = "Memory"
    default_auto_field = "django.db.models.BigAutoField"
