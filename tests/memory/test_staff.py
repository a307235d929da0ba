"""Staff searches of other users' memories."""

import pytest

from agents.remembering import staff
from memory import store
from memory.models import AccessRecord, Memory
from tests.memory.support import build_location


@pytest.mark.usefixtures("shop")
def test_trying_a_query_as_someone_is_logged_under_the_staff_members_name(owner, outsider):
    memory = store.save(build_location(owner, "store.orders"), "Order 7 is late")
    assert staff.search_as_principal(outsider, owner, "store", "order") == []
    assert [hit.memory for hit in staff.search_as_principal(outsider, owner, "store", "order", scope="subtree")] == [
        memory
    ]
    records = AccessRecord.objects.order_by("pk").values_list("principal", "owner", "memory_ids")
    assert list(records) == [(outsider.pk, owner.pk, []), (outsider.pk, owner.pk, [memory.pk])]


def test_search_by_meaning_spans_owners_within_the_given_rows(owner, outsider, owner_elsewhere):
    far, near, _ = (
        store.save(build_location(principal), content)
        for principal, content in ((owner, "a bicycle"), (outsider, "green tea"), (owner_elsewhere, "green tea"))
    )
    similarities = staff.find_nearest_memories(Memory.objects.filter(tenant=""), "green tea")
    assert list(similarities) == [near.pk, far.pk]
    assert similarities[near.pk] == pytest.approx(1, abs=0.01)
