import pytest

from agents.admin import memory_search
from agents.admin.recall import Embedding, Recall
from memory import episodes, revising, store
from memory.models import AccessRecord, Memory
from tests.admin.support import get_admin_url, get_detail_url, get_message_text
from tests.memory.support import (
    SmallerEmbedder,
    build_location,
    get_or_create_session,
    get_queued_task_names,
    search_contents,
    use_embedder,
)

SHARED = {"content": "Returns take 30 days", "target": "assistant", "external_id": "faq-1"}


def test_search_spans_owners_with_the_very_words_first(owner, outsider, superuser_client):
    near, literal, far = (
        store.save(build_location(principal), content)
        for principal, content in ((owner, "tea, green"), (outsider, "likes green tea a lot"), (owner, "a bicycle"))
    )
    assert superuser_client.list_rows(Memory, q="green tea") == [literal, near, far]
    assert superuser_client.list_rows(Memory, q="green tea", user="owner") == [near, far]
    assert [row["content"] for row in superuser_client.export_csv(Memory, "?q=green+tea&user=outsider")] == [
        literal.content
    ]


def test_search_says_when_it_compared_only_the_latest_and_still_finds_words(owner, superuser_client, monkeypatch):
    old, _, new = (store.save(build_location(owner), content) for content in ("green tea", "tea, green", "a bicycle"))
    monkeypatch.setattr(memory_search, "MAX_COMPARED_MEMORIES", 1)
    page = superuser_client.get(get_admin_url(Memory), {"q": "green tea"})
    assert page.context["cl"].result_list == [old, new]
    assert "compared with the latest 1." in page.text


def test_search_goes_by_words_without_an_embedder(owner, superuser_client, settings):
    use_embedder(settings, "none")
    expected, _ = (store.save(build_location(owner), content) for content in ("green tea", "a bicycle"))
    assert superuser_client.list_rows(Memory, q="tea") == [expected]
    assert "Only the words were searched" in superuser_client.get_html(get_admin_url(Memory), q="tea")
    assert "keyword only" in superuser_client.get_html(get_admin_url(Embedding))


def test_an_edit_is_searchable_logged_and_kept_in_the_history(owner, superuser_client):
    memory = store.save(build_location(owner), "Lives in\nYork")
    superuser_client.post(get_detail_url(memory), {"content": "Lives in\r\nYork"})
    assert len(revising.history(memory)) == 1
    assert "at most" in superuser_client.post(get_detail_url(memory), {"content": "x" * 60_000}).text
    superuser_client.post(get_detail_url(memory), {"content": "Lives in Leeds"})
    assert search_contents(build_location(owner), "Leeds") == ["Lives in Leeds"]
    assert [version.content for version in superuser_client.get(get_detail_url(memory)).context["versions"]] == [
        "Lives in Leeds",
        "Lives in\nYork",
    ]
    assert (owner.pk, "memory.edit") in superuser_client.get_access_log()
    [earlier] = superuser_client.list_rows(Memory, state="superseded", q="York")
    assert "was superseded" in superuser_client.post(get_detail_url(earlier), {"content": "Revived"}).text


def test_a_fact_shows_its_source_and_is_forgotten_with_it(owner, superuser_client):
    here = build_location(owner, session=get_or_create_session(owner))
    episodes.save_episode(here, "I just moved to York", "turn")
    episode = Memory.objects.get()
    fact = store.save(here, "Lives in York", sources=[episode.digest])
    assert "I just moved to York" in superuser_client.get_html(get_detail_url(fact))
    assert AccessRecord.objects.get().memory_ids == [fact.pk, episode.pk]
    superuser_client.run_action("forget", fact)
    assert superuser_client.list_rows(Memory) == []
    assert "was forgotten" in superuser_client.get_html(get_detail_url(episode))


def test_a_shared_memory_reaches_everyone_and_follows_its_external_id(owner, create_staff):
    keeper = create_staff("view_memory", "share_memory")
    keeper.post(get_admin_url(Memory, "add"), SHARED)
    keeper.post(
        get_admin_url(Memory, "add"), SHARED | {"content": "Returns take 60 days", "source_url": "https://a.test/faq"}
    )
    assert search_contents(build_location(owner), "returns") == ["Returns take 60 days"]
    [shared] = keeper.list_rows(Memory, kind="shared")
    assert 'href="https://a.test/faq"' in keeper.get_html(get_detail_url(shared))
    assert (
        "must be an http" in keeper.post(get_admin_url(Memory, "add"), SHARED | {"source_url": "ftp://a.test/faq"}).text
    )


def test_changing_a_shared_memory_takes_the_permission_to_share(superuser_client, create_staff):
    superuser_client.post(get_admin_url(Memory, "add"), SHARED)
    shared, editor = Memory.objects.get(), create_staff("change_memory", "delete_memory")
    assert editor.post(get_detail_url(shared), {"content": "Changed"}).status_code == 403
    assert "share_memory" in get_message_text(editor.run_action("forget", shared))
    assert Memory.objects.get().content == SHARED["content"]
    superuser_client.run_action("forget", shared)
    assert not Memory.objects.exists()


@pytest.mark.usefixtures("refunds")
def test_a_query_is_tried_as_a_user_actor_and_scope(owner, outsider, superuser_client):
    memory = store.save(build_location(owner, "desk.courier"), "Leave parcels next door")
    store.save(build_location(outsider, "desk.courier"), "Leave parcels in the shed")
    params = {"query": "parcels", "user": "owner", "actor": "desk"}
    assert superuser_client.get(get_admin_url(Recall), params).context["hits"] == []
    page = superuser_client.get(get_admin_url(Recall), params | {"scope": "subtree"})
    [hit] = page.context["hits"]
    assert hit.memory == memory
    assert f"{hit.score:.3f}" in page.text
    assert superuser_client.get_access_log() == [(owner.pk, "search")] * 2
    assert "Nobody of that name" in superuser_client.get_html(get_admin_url(Recall), **params | {"user": "nobody"})
    assert "no such session" in superuser_client.get_html(get_admin_url(Recall), **params | {"session": "missing"})


def test_progress_shows_after_a_change_of_embedder(owner, superuser_client, settings):
    store.save(build_location(owner), "One")
    use_embedder(settings, SmallerEmbedder)
    store.save(build_location(owner), "Two")
    assert "50%</span>" in superuser_client.get_html(get_admin_url(Embedding))
    superuser_client.post(get_admin_url(Embedding))
    assert get_queued_task_names() == ["matrix.memory.embed"]


def test_words_that_staff_wrote_are_not_passed_off_as_the_users(owner, superuser_client):
    user_memory, own = (
        store.save(build_location(principal), "Likes tea") for principal in (owner, superuser_client.principal)
    )
    for memory in (user_memory, own):
        superuser_client.post(get_detail_url(memory), {"content": "Likes coffee"})
        memory.refresh_from_db()
    assert [version.author for version in revising.history(user_memory)] == ["staff", "user"]
    assert (own.content, own.author) == ("Likes coffee", "user")
