"""Response schemas that only the HTTP API has. Those that ops share are defined next to their builders."""

from datetime import date
from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from agents.models import Token
from conversation.models import DailyUsage
from conversation.schemas import Timestamp
from memory.schemas import MemorySchema


class Page[Item](TypedDict):
    """One page of a list. `next` is null on the last page."""

    items: list[Item]
    next: Annotated[str, Meta(description="The `cursor` of the next page.")] | None


class Ok(TypedDict):
    """The response of a successful call that has no result."""

    ok: Literal[True]


class CancelledRequest(Ok):
    """The response to cancelling a request."""

    requestId: str


class DeletedSession(Ok):
    """The response to deleting a session."""

    sessionId: str


class ForgottenMemories(Ok):
    """The response to forgetting a memory, with the ids of all forgotten memories."""

    forgotten: list[int]


class MemoryDetail(MemorySchema):
    """A memory, and whether it has been embedded."""

    embedded: bool


class TokenSchema(TypedDict):
    """An API token, without its secret."""

    id: int
    name: str
    prefix: str
    createdAt: Timestamp
    lastUsedAt: Timestamp | None


class IssuedToken(TokenSchema):
    """A new API token, with its secret in `token`."""

    token: str


def token_to_dict(token: Token) -> TokenSchema:
    """Return `token` as the API lists it, without its digest."""
    return {
        "id": token.pk,
        "name": token.name,
        "prefix": token.prefix,
        "createdAt": token.created_at.isoformat(),
        "lastUsedAt": token.last_used_at.isoformat() if token.last_used_at else None,
    }


class Spending(TypedDict):
    """One day's token counts and cost."""

    day: date
    inputTokens: int
    outputTokens: int
    cost: float
    cachedTokens: Annotated[int, Meta(description="The input tokens read from the provider's prompt cache.")]
    cacheSaving: Annotated[
        float, Meta(description="US dollars saved by the cache. Negative when writes outweigh reads.")
    ]


def usage_to_dict(usage: DailyUsage) -> Spending:
    """Return one day's token counts and cost."""
    return {
        "day": usage.day,
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cost": usage.cost,
        "cachedTokens": usage.cached_tokens,
        "cacheSaving": usage.cache_saving,
    }


class ModelSummary(TypedDict):
    """The site's default model: its name, whether it is the starter model, and whether it can call tools."""

    name: str
    starter: bool
    tools: bool


class BudgetSchema(TypedDict):
    """The daily limits. 0 means no limit."""

    tokens: int
    cost: float


Features = TypedDict("Features", {"tokens": bool, "import": bool})


class Account(TypedDict):
    """The response of `GET /me`."""

    username: str
    tenant: str
    principalId: str
    defaultTarget: str | None
    model: ModelSummary
    usage: list[Spending]
    budget: BudgetSchema
    features: Features
