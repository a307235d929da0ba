"""API tokens: random, shown once, and stored as a digest."""

import hashlib
import secrets
from datetime import timedelta

from django.db.models import BooleanField
from django.db.models.expressions import RawSQL
from django.utils import timezone

from agents.models import Token
from conversation.db.connections import execute_sql
from conversation.db.lookups import CompiledQuery
from conversation.errors import TooMany
from conversation.models import Principal

PREFIX = "mx_"
DISPLAY_PREFIX_LENGTH = 8
MAX_TOKENS = 1000
LAST_USED_UPDATE_INTERVAL = timedelta(minutes=1)


def _hash_secret(secret: str) -> str:
    # 256 random bits need no slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue_token(principal: Principal, name: str) -> tuple[Token, str]:
    """Create a token, and return it with its secret, which is not stored. Raises TooMany at MAX_TOKENS."""
    if principal.tokens.count() >= MAX_TOKENS:
        raise TooMany(f"A user may have {MAX_TOKENS:,} tokens. Revoke some first.")
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token.objects.create(
        principal=principal, name=name, prefix=secret[:DISPLAY_PREFIX_LENGTH], digest=_hash_secret(secret)
    )
    return token, secret


_DIGEST_FILTER = RawSQL("matrix_agents_token.digest = ANY(%s)", [""], BooleanField())
_find_by_digests = CompiledQuery(lambda: Token.objects.select_related("principal__user").filter(_DIGEST_FILTER))
# A process checks all its tokens in one queue, so waiting for a locked row would block every caller.
_UPDATE_LAST_USED_SQL = """
    UPDATE matrix_agents_token SET last_used_at = %s
    WHERE id IN (SELECT id FROM matrix_agents_token WHERE id = ANY(%s) FOR NO KEY UPDATE SKIP LOCKED)
"""


def find_tokens(token_secrets: list[str]) -> dict[str, Token]:
    """Return the token of each known secret in `token_secrets`, and update any stale `last_used_at`."""
    secrets_by_digest = {_hash_secret(secret): secret for secret in token_secrets}
    tokens, now = _find_by_digests(list(secrets_by_digest)), timezone.now()
    if stale_ids := [
        token.pk for token in tokens if not token.last_used_at or now - token.last_used_at > LAST_USED_UPDATE_INTERVAL
    ]:
        execute_sql(_UPDATE_LAST_USED_SQL, [now, stale_ids])
    return {secrets_by_digest[token.digest]: token for token in tokens}
