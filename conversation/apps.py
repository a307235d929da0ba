"""The Django app configuration."""

from django.apps import AppConfig


class ConversationConfig(AppConfig):
    """The app that stores sessions, requests, messages and frames."""

    name = "conversation"
    label = "matrix_conversation"
    verbose_name = "Conversations"
    default_auto_field = "django.db.models.BigAutoField"
