"""The `MATRIX_*` settings of the agents app."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Literal

from django.utils import timezone
from pydantic import ImportString, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from conversation.conf import CommaSeparated, Settings
from conversation.errors import NotFound

Feature = Literal["tokens", "import", "mcp", "openai"]


class AgentSettings(Settings):
    """The validated settings, which docs/settings.md describes. Where a limit may be 0, that disables it."""

    standalone: bool = False
    actors: CommaSeparated[list[str]] = []
    features: CommaSeparated[list[Feature] | None] = None
    tenant: ImportString[Callable[..., Any]] | None = None
    authenticate: ImportString[Callable[..., Any]] | None = None

    prompts_per_minute: NonNegativeInt = 120
    turns_per_user: NonNegativeInt = 16
    turns_per_server: PositiveInt = 2000
    sockets_per_user: NonNegativeInt = 5000
    sockets_per_server: PositiveInt = 20_000

    steps_per_turn: PositiveInt = 25
    tokens_per_turn: PositiveInt = 2_000_000
    daily_tokens: NonNegativeInt = 0
    daily_cost: NonNegativeFloat = 0

    op_seconds: PositiveFloat = 120
    approval_hours: PositiveFloat = 72
    grace_seconds: NonNegativeFloat = 25
    retention_days: NonNegativeInt = 0

    def is_feature_enabled(self, feature: Feature) -> bool:
        """Return whether `features` lists `feature`. If it is unset, only the standalone site has any feature."""
        return self.standalone if self.features is None else feature in self.features

    def get_retention_cutoff(self) -> datetime | None:
        """Return the time before which logs are pruned, or None if `retention_days` is 0."""
        return timezone.now() - timedelta(days=self.retention_days) if self.retention_days else None

    def require_endpoint(self, feature: Feature) -> None:
        """Raise NotFound unless `feature` is enabled."""
        if not self.is_feature_enabled(feature):
            raise NotFound(f'This endpoint is switched off. Add "{feature}" to FEATURES in the MATRIX settings.')
