"""Per-turn and daily budgets. Both are checked before each model call."""

from django.db.models import F, Q

from agents.core.conf import AgentSettings
from agents.core.declarations import Budget
from agents.models import DailyBudget
from agents.policy.config_cache import get_admin_config
from conversation.entries import Usage
from conversation.errors import TooMany
from conversation.models import Principal
from conversation.usage import get_usage_today


class Meter:
    """Tracks a turn's remaining steps and tokens. A sub-agent's usage also counts on its ancestors' meters."""

    def __init__(self, parent: Meter | None) -> None:
        settings = AgentSettings.load()
        self._remaining_steps, self._remaining_tokens = settings.steps_per_turn, settings.tokens_per_turn
        self.parent = parent

    def apply_budgets(self, *budgets: Budget) -> None:
        """Lower the remaining steps and tokens to the smallest limits in `budgets`."""
        for budget in budgets:
            self._remaining_steps = min(self._remaining_steps, budget.steps or self._remaining_steps)
            self._remaining_tokens = min(self._remaining_tokens, budget.tokens or self._remaining_tokens)

    def deduct(self, steps: int, tokens: int) -> None:
        """Subtract usage from before this meter was created. The ancestors' meters are adjusted separately."""
        self._remaining_steps -= steps
        self._remaining_tokens -= tokens

    def consume_step(self, input_tokens: int) -> None:
        """Count one model call. Raises TooMany if a meter has no steps left, or fewer tokens than `input_tokens`."""
        if self._remaining_steps <= 0:
            raise TooMany("The turn used all its steps before it finished.", code="step_limit")
        if self._remaining_tokens < input_tokens:
            raise TooMany("The turn has used its token budget.", code="budget_exceeded")
        if self.parent:
            self.parent.consume_step(input_tokens)
        self._remaining_steps -= 1

    def consume_tokens(self, usage: Usage) -> None:
        """Subtract the tokens of `usage` from this meter and its ancestors."""
        self._remaining_tokens -= usage.tokens
        if self.parent:
            self.parent.consume_tokens(usage)


def get_daily_budget(principal: Principal) -> tuple[int, float]:
    """Return the daily token and cost limits of `principal`. A limit of 0 means none."""
    if get_admin_config().has_budgets:
        rows = DailyBudget.objects.filter(Q(user=principal.user_id) | Q(user=None), tenant=principal.tenant)
        if row := rows.order_by(F("user").asc(nulls_last=True)).first():
            return row.tokens, row.cost
    settings = AgentSettings.load()
    return settings.daily_tokens, settings.daily_cost


def check_daily_budget(principal: Principal) -> None:
    """Raise TooMany if `principal` has reached today's token or cost limit."""
    token_limit, cost_limit = get_daily_budget(principal)
    usage = get_usage_today(principal.pk)
    if 0 < token_limit <= usage.tokens or 0 < cost_limit <= usage.cost:
        raise TooMany("Today's budget is spent. It renews at midnight UTC.", code="budget_exceeded")
