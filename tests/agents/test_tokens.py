"""Looking up API tokens during concurrent database changes."""

from concurrent.futures import ThreadPoolExecutor

from django.db import transaction

from agents.models import Token
from agents.policy import tokens
from conversation.db.connections import call_and_release_connection, execute_sql


def test_a_locked_token_does_not_block_the_lookup_of_another(owner, outsider):
    (locked_token, locked_secret), (other_token, other_secret) = (
        tokens.issue_token(owner, "locked"),
        tokens.issue_token(outsider, "free"),
    )
    with ThreadPoolExecutor(1) as executor, transaction.atomic():
        Token.objects.filter(pk=locked_token.pk).delete()
        tokens_by_secret = executor.submit(
            call_and_release_connection, tokens.find_tokens, [locked_secret, other_secret]
        ).result(10)
    assert tokens_by_secret[other_secret] == other_token
    assert Token.objects.get().last_used_at


def test_tokens_are_found_after_a_migration_of_the_user_model(owner):
    token, secret = tokens.issue_token(owner, "test")
    assert tokens.find_tokens([secret]) == {secret: token}
    with ThreadPoolExecutor(1) as executor:
        alter_sql = "ALTER TABLE auth_user ALTER last_name TYPE varchar({})"
        executor.submit(call_and_release_connection, execute_sql, alter_sql.format(200)).result()
        try:
            assert tokens.find_tokens([secret]) == {secret: token}
        finally:
            executor.submit(call_and_release_connection, execute_sql, alter_sql.format(150)).result()
