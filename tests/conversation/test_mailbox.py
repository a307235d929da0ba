"""Which runner may claim a sub-agent's request."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.db import transaction

from conversation import mailbox
from conversation.db.connections import call_and_release_connection


@pytest.fixture
def create_request(owner):
    def create_in_new_session(key, **fields):
        return owner.requests.create(session=owner.sessions.create(key=key, target_key="a"), key=key, **fields)

    return create_in_new_session


def test_a_sub_agent_starts_only_where_its_roots_other_sub_agents_run(create_request):
    busy_runner, idle_runner = uuid4(), uuid4()
    root = create_request("root", status="done", runner=idle_runner)
    create_request("first", ancestors=[root.pk], status="running", runner=busy_runner)
    second, unrelated = create_request("second", ancestors=[root.pk]), create_request("unrelated")
    assert mailbox.claim_requests(idle_runner, [second.pk, unrelated.pk], 10) == [unrelated]
    assert mailbox.claim_requests(busy_runner, [second.pk], 0) == [second]


@pytest.mark.django_db(transaction=True)
def test_concurrent_claims_do_not_split_a_roots_sub_agents_between_runners(create_request):
    root = create_request("root", status="done")
    first, second = create_request("first", ancestors=[root.pk]), create_request("second", ancestors=[root.pk])
    unrelated = create_request("unrelated")
    with transaction.atomic(), ThreadPoolExecutor(1) as executor:
        assert mailbox.claim_requests(uuid4(), [first.pk], 10) == [first]
        future = executor.submit(
            call_and_release_connection, mailbox.claim_requests, uuid4(), [second.pk, unrelated.pk], 10
        )
        assert future.result() == [unrelated]
