"""The HTTP API for memories, plans and the access log."""

import pytest
from django.db import OperationalError

from conversation.models import Session
from memory import episodes, plans
from memory.indexing import passages
from memory.models import Memory
from tests.memory.support import build_location, search_contents

pytestmark = pytest.mark.usefixtures("shop")


def build_item(content, target="store", **fields):
    return {"target": target, "content": content, **fields}


def get_contents(page):
    return [item["content"] for item in page["items"]]


def post_search(api, query="note", target="store", status=200, **fields):
    return api("POST", "/memories/search", {"target": target, "query": query, **fields}, status)


def test_a_memory_can_be_saved_searched_edited_and_forgotten(api):
    saved = api("POST", "/memories", build_item("I live in Oslo", createdAt="2024-05-01T10:00:00Z"))
    path = f"/memories/{saved['id']}"
    [hit] = post_search(api, "Oslo")["items"]
    assert (hit["id"], hit["kind"], hit["createdAt"]) == (saved["id"], "fact", "2024-05-01T10:00:00+00:00")
    assert 0 < hit["score"] < 1
    assert api("GET", path)["embedded"] is True
    assert api("GET", "/memories/progress").items() >= {"total": 1, "embedded": 1}.items()

    assert api("PATCH", path, {"content": "I live in Rome"})["id"] == saved["id"]
    assert get_contents(api("GET", f"{path}/history")) == ["I live in Rome", "I live in Oslo"]
    assert len(api("DELETE", path)["forgotten"]) == 2
    api("GET", path, status=404)
    assert get_contents(post_search(api, "Rome")) == get_contents(api("GET", f"/memories?ids={saved['id']}")) == []


def test_a_nul_is_cleaned_in_memories_and_queries(api):
    assert api("POST", "/memories", build_item("a\x00b\ud800"))["content"] == "a\ufffdb\ufffd"
    assert len(post_search(api, "a\x00b")["items"]) == len(api("GET", "/memories?q=a%00b")["items"]) == 1


def test_bulk_saves_in_order_and_creates_sessions(api):
    items = [build_item(f"note {n}", sessionId=f"s{n % 2}", level="session") for n in range(5)]
    assert get_contents(api("POST", "/memories/bulk", {"items": items})) == [item["content"] for item in items]
    assert sorted(get_contents(post_search(api, sessionId="s1"))) == ["note 1", "note 3"]
    assert get_contents(post_search(api)) == []
    assert len(api("GET", "/memories?q=note")["items"]) == 5


@pytest.mark.parametrize(
    ("invalid_fields", "status"),
    [
        (build_item(""), 400),
        (build_item("x" * 50_001), 413),
        (build_item("x", level="planet"), 400),
        (build_item("x", level="session"), 400),
        (build_item("x", createdAt="0001-01-01T00:00:00+10:00"), 400),
        (build_item("x", profileKey="unheard"), 400),
        (build_item("x", "nowhere"), 404),
        (build_item("x", "vault"), 403),
        (build_item("x", shared=True), 403),
        (build_item("x", "store.orders", sessionId="new"), 409),
    ],
    ids=range(10),
)
def test_a_bad_bulk_item_is_named_and_nothing_is_stored(api, invalid_fields, status):
    response = api("POST", "/memories/bulk", {"items": [build_item("fine", sessionId="new"), invalid_fields]}, status)
    assert response["error"]["message"].startswith("items.1")
    assert not Memory.objects.exists() and not Session.objects.exists()


def test_a_bulk_that_fails_while_it_is_stored_leaves_no_session(api, monkeypatch):
    def raise_connection_error(*_):
        raise OperationalError("The connection broke.")

    monkeypatch.setattr(passages, "insert_passages", raise_connection_error)
    api("POST", "/memories/bulk", {"items": [build_item("fine", sessionId="new")]}, 503)
    assert not Memory.objects.exists() and not Session.objects.exists()


def test_the_same_words_in_two_new_sessions_are_two_memories_however_often_they_are_sent(api):
    items = [build_item("tea", sessionId=key) for key in "aba"]
    first, second = (api("POST", "/memories/bulk", {"items": items})["items"] for _ in range(2))
    assert [item["sessionId"] for item in first] == ["a", "b", "a"]
    assert first == second and Memory.objects.count() == 2


def test_an_invalid_search_names_the_field(api):
    for field, invalid_fields in (
        ("scope", {"scope": "galaxy"}),
        ("sessionId", {"scope": "session"}),
        ("limit", {"limit": 0}),
    ):
        assert post_search(api, status=400, **invalid_fields)["error"]["message"].startswith(field)
    post_search(api, sessionId="unknown", status=404)


def test_lists_page_and_filter(api):
    saved = api(
        "POST", "/memories/bulk", {"items": [build_item("a"), build_item("b", "store.orders"), build_item("c")]}
    )["items"]
    first = api("GET", "/memories?limit=2")
    assert get_contents(first) + get_contents(api("GET", f"/memories?cursor={first['next']}")) == ["c", "b", "a"]
    assert get_contents(api("GET", "/memories?target=store.orders")) == ["b"]
    assert get_contents(api("GET", "/memories?target=store.orders&q=c")) == ["b"]
    assert get_contents(api("GET", "/memories?kind=episode")) == []
    assert get_contents(api("GET", f"/memories?ids={saved[2]['id']},0,{saved[0]['id']}")) == ["c", "a"]


def test_a_search_of_the_list_obeys_its_filters(api, make_api, owner, outsider, grant_permission):
    grant_permission(owner, "share_memory")
    grant_permission(owner, "view_user")
    items = [build_item("tea"), build_item("green tea", sessionId="s"), build_item("tea in a pot", externalId="pot")]
    items += [build_item("tea for all", shared=True), build_item("tea in the vault", "vault", shared=True)]
    api("POST", "/memories/bulk", {"items": items})
    episodes.save_episode(build_location(owner, "store", session=owner.sessions.get()), "I had a cup of tea", "r1")

    def list_matches(filters, caller=api):
        return sorted(get_contents(caller("GET", f"/memories?q=tea&{filters}")))

    assert list_matches("kind=episode&limit=1") == ["I had a cup of tea"]
    assert len(list_matches("kind=fact&limit=2")) == 2
    assert list_matches("externalId=pot&limit=1") == ["tea in a pot"]
    assert list_matches("sessionId=s") == ["I had a cup of tea", "green tea"]
    assert list_matches("sessionId=s&kind=fact") == ["green tea"]
    assert list_matches("sessionId=unknown") == list_matches("sessionId=s", make_api(outsider)) == []
    assert list_matches("shared=true") == ["tea for all", "tea in the vault"]
    assert list_matches("shared=true", make_api(outsider)) == ["tea for all"]


def test_a_filter_finds_what_a_thousand_better_matches_would_hide(api, owner):
    items = [build_item(f"tea {n}") for n in range(1200)] + [
        build_item("a pot of something", externalId="pot", sessionId="s")
    ]
    api("POST", "/memories/bulk", {"items": items})
    episodes.save_episode(build_location(owner, "store", session=owner.sessions.get()), "I had a cup", "r1")
    assert get_contents(api("GET", "/memories?q=tea&kind=episode")) == ["I had a cup"]
    assert get_contents(api("GET", "/memories?q=tea&externalId=pot")) == ["a pot of something"]
    assert get_contents(api("GET", "/memories?q=pot&kind=fact&limit=1")) == ["a pot of something"]


def test_another_users_id_gets_the_same_response_as_an_unknown_id(api, make_api, outsider, grant_permission):
    pk = api("POST", "/memories", build_item("my note"))["id"]
    grant_permission(outsider, "use_global_scope")
    outsider_api = make_api(outsider)
    for method, suffix in (("GET", ""), ("GET", "/history"), ("PATCH", ""), ("DELETE", "")):
        responses = [
            outsider_api(method, f"/memories/{memory_id}{suffix}", {"content": "x"}, 404)
            for memory_id in (pk, pk + 1, 10**30)
        ]
        assert responses[0] == responses[1] == responses[2]
    assert (
        get_contents(post_search(outsider_api, scope="global"))
        == get_contents(outsider_api("GET", f"/memories?ids={pk}"))
        == []
    )
    assert api("GET", f"/memories/{pk}")["content"] == "my note"
    assert api("GET", "/access-log")["items"] == []


def test_cross_actor_reads_and_refusals_are_logged(api, owner, grant_permission):
    api("POST", "/memories", build_item("own note"))
    child_memory = api("POST", "/memories", build_item("child's note", "store.orders"))
    post_search(api)
    post_search(api, scope="subtree", traceId="t1")
    post_search(api, scope="global", traceId="t2", status=403)
    refusal, read = api("GET", "/access-log")["items"]
    expected = {"by": "owner", "actor": "store", "scope": "subtree", "memoryIds": [child_memory["id"]], "traceId": "t1"}
    assert read.items() >= {**expected, "refused": False}.items()
    assert refusal.items() >= {"scope": "global", "traceId": "t2", "refused": True}.items()
    grant_permission(owner, "use_global_scope")
    assert len(post_search(api, target="assistant", scope="global")["items"]) == 2


def test_an_actors_own_scope_bounds_every_search(api):
    api("POST", "/memories/bulk", {"items": [build_item(f"note {key}", "store.desk", sessionId=key) for key in "ab"]})
    for scope in (None, "actor"):
        assert get_contents(post_search(api, target="store.desk", sessionId="a", scope=scope)) == ["note a"]


def test_shared_memories_are_upserted_by_external_id_within_the_tenant(
    api, make_api, owner, outsider, owner_elsewhere, grant_permission
):

    grant_permission(owner, "share_memory")
    article = {"shared": True, "externalId": "kb-7", "sourceUrl": "https://help.example.com/7"}
    pk = api("POST", "/memories", build_item("Returns take 14 days", **article))["id"]
    assert api("POST", "/memories", build_item("Returns take 30 days", **article))["id"] == pk
    api("POST", "/memories", build_item("The vault's code", "vault", shared=True), 403)

    customer = make_api(outsider)
    [hit] = post_search(customer, "returns")["items"]
    assert (hit["content"], hit["sourceUrl"], hit["shared"]) == ("Returns take 30 days", article["sourceUrl"], True)
    assert search_contents(build_location(owner_elsewhere, "store"), "returns") == []
    assert get_contents(customer("GET", "/memories")) == get_contents(customer("GET", "/memories?q=returns")) == []
    assert get_contents(customer("GET", f"/memories/{pk}/history")) == ["Returns take 30 days"]
    customer("PATCH", f"/memories/{pk}", {"content": "Returns take a year"}, 403)
    customer("DELETE", f"/memories/{pk}", status=403)

    api("DELETE", f"/memories/{pk}")
    assert get_contents(post_search(customer, "returns")) == []
    api("POST", "/memories", build_item("Returns are back", **article))
    assert get_contents(api("GET", "/memories?shared=true&externalId=kb-7")) == ["Returns are back"]


def test_a_wide_scope_hides_shared_memories_of_an_inaccessible_actor(api, make_api, owner, outsider, grant_permission):
    grant_permission(owner, "share_memory")
    grant_permission(owner, "view_user")
    pk = api("POST", "/memories", build_item("note on the vault", "vault", shared=True))["id"]
    assert get_contents(post_search(api, scope="profile")) == ["note on the vault"]
    assert get_contents(post_search(make_api(outsider), scope="profile")) == []
    make_api(outsider)("GET", f"/memories/{pk}", status=404)


def test_plans_are_listed_by_target_and_status(api, owner, outsider):
    plans.create(owner.pk, "store", "First")
    plans.complete(owner.pk, "store")
    plans.create(owner.pk, "store", "Second")
    plans.create(owner.pk, "assistant", "Third")
    plans.create(outsider.pk, "store", "Theirs")
    assert [plan["title"] for plan in api("GET", "/plans")["items"]] == ["Third", "Second", "First"]
    assert [plan["title"] for plan in api("GET", "/plans?target=store&status=active")["items"]] == ["Second"]
