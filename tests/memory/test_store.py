"""Saving, editing, superseding and forgetting memories."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

import pytest
from django.db import transaction

from conversation.db.connections import call_and_release_connection, execute_sql
from conversation.errors import Conflict, Invalid, NotFound, TooLarge
from memory import access, episodes, plans, revising, store
from memory.indexing.words import compute_digest
from memory.models import AccessRecord, Memory, Passage, Plan
from memory.schemas import memory_to_dict
from tests.memory.support import build_location, get_or_create_session, search_contents
from tests.support.waiting import wait_until


@pytest.fixture
def session_location(owner):
    return build_location(owner, session=get_or_create_session(owner))


def save_fact_with_episode(session_location, prompt, fact, key, replaces=None):
    episodes.save_episode(session_location, prompt, key)
    return store.save(
        session_location,
        fact,
        author="extraction",
        request_key=key,
        sources=[compute_digest(prompt)],
        replaces=replaces,
    )


@pytest.mark.parametrize(
    ("invalid_fields", "error"),
    [
        ({"content": " \n"}, Invalid),
        ({"content": "x" * 50_001}, TooLarge),
        ({"level": "planet"}, Invalid),
        ({"level": "session"}, Invalid),
        ({"source_url": "javascript:alert(1)"}, Invalid),
    ],
)
def test_a_bad_item_is_named_and_nothing_is_stored(location, invalid_fields, error):
    with pytest.raises(error, match=r"^items\.1: "):
        store.save_many(
            [store.Draft(location, "fine"), store.Draft(location, **{"content": "fine too", **invalid_fields})]
        )
    assert not Memory.objects.exists()


def test_concurrent_duplicates_merge(location):
    with ThreadPoolExecutor(4) as pool:
        saved = pool.map(
            lambda text: call_and_release_connection(store.save, location, text), ["I like tea", "i like tea."] * 4
        )
    assert len({memory.pk for memory in saved}) == Passage.objects.count() == 1


def test_importing_twice_adds_nothing_and_revives_nothing(location):
    drafts = [store.Draft(location, f"note {n}", external_id=f"x{n}") for n in (0, 1, 2, 2)]
    first = store.save_many(drafts)
    revising.forget(first[0].memory)
    revising.edit(first[1].memory, "note edited")
    assert [saved.created for saved in first] == [True, True, True, False]
    assert not any(saved.created for saved in store.save_many(drafts))
    assert sorted(search_contents(location, "note")) == ["note 2", "note edited"]


def test_an_episode_is_kept_once_for_each_request(session_location):
    for key in ("r1", "r1", "r2"):
        episodes.save_episode(session_location, "Hello", key)
    assert Memory.objects.count() == Passage.objects.count() == 2


def test_an_edit_keeps_the_id_and_the_history_and_embeds_again(location):
    memory = store.save(location, "I live in Oslo")
    before = Passage.objects.get().vector
    revising.edit(memory, "I live in Rome")
    edited = revising.edit(memory, "I live in Lima")
    assert edited.pk == memory.pk
    assert Passage.objects.get().vector not in (before, None)
    assert search_contents(location, "Oslo") == ["I live in Lima"]
    assert [version.content[-4:] for version in revising.history(edited)] == ["Lima", "Rome", "Oslo"]


def test_a_correction_outranks_the_episode_that_it_corrects(session_location):
    alder = save_fact_with_episode(session_location, "I work at Alder", "Works at Alder", "r1")
    birch = save_fact_with_episode(session_location, "New job: Birch", "Employed by Birch", "r2", replaces=alder)
    assert search_contents(session_location, "I work at Alder", 1) == ["Employed by Birch"]
    assert "Works at Alder" not in search_contents(session_location, "Alder")
    assert revising.history(birch) == [birch, alder]
    with pytest.raises(Conflict):
        revising.edit(alder, "Works at Cedar")


def test_a_failed_correction_stores_nothing(session_location):
    fact = store.save(session_location, "Works at Alder")
    with pytest.raises(Invalid):
        store.save(session_location, "Works at Birch", level="session", replaces=fact)
    assert search_contents(session_location, "works") == ["Works at Alder"]


def test_a_correction_stays_under_the_old_facts_profile_and_never_changes_owner(owner, outsider, location):
    edit_location = build_location(owner, profile_key="edit")
    birch = store.save(location, "Works at Birch", replaces=store.save(edit_location, "Works at Alder"))
    with pytest.raises(Invalid):
        store.save(build_location(outsider), "Works at Cedar", replaces=birch)
    assert (
        search_contents(edit_location, "works", scope="profile")
        == search_contents(location, "works")
        == ["Works at Birch"]
    )


def test_forgetting_a_fact_erases_its_history_and_sources_but_no_more(session_location, outsider):
    outsider_location = build_location(outsider, session=get_or_create_session(outsider))
    save_fact_with_episode(outsider_location, "I work at Alder", "Works at Alder", "r1")
    alder = save_fact_with_episode(session_location, "I work at Alder", "Works at Alder", "r1")
    episodes.save_episode(session_location, "I work at Alder", "again")
    birch = save_fact_with_episode(
        session_location, "I joined Birch and got a cat", "Works at Birch", "r2", replaces=alder
    )
    save_fact_with_episode(session_location, "I joined Birch and got a cat", "Has a cat", "r2")

    assert len(revising.forget(birch)) == 5
    assert search_contents(session_location, "Alder Birch", scope="global") == ["Has a cat"]
    assert set(Memory.objects.filter(principal=session_location.principal_id).values_list("content", flat=True)) == {
        "",
        "Has a cat",
    }
    assert len(search_contents(outsider_location, "Alder")) == 2
    episodes.save_episode(session_location, "I work at Alder", "r1")
    assert search_contents(session_location, "Alder") == ["Has a cat"]
    with pytest.raises(NotFound):
        revising.edit(birch, "back again")


def test_forgetting_an_episode_erases_the_facts_drawn_from_it(session_location):
    save_fact_with_episode(session_location, "I have asthma", "Has asthma", "r1")
    revising.forget(Memory.objects.get(kind="episode"))
    assert search_contents(session_location, "asthma") == []


def test_deleting_a_session_keeps_only_its_facts_and_plans(owner, session_location, location):
    save_fact_with_episode(session_location, "I work at Alder", "Works at Alder", "r1")
    revising.edit(store.save(session_location, "Just for now", level="session"), "Only for now")
    plans.create(owner.pk, "assistant", "Move house")
    get_or_create_session(owner).delete()
    assert search_contents(location, "Alder", scope="global") == ["Works at Alder"]
    assert memory_to_dict(Memory.objects.get())["sessionId"] is None
    assert Plan.objects.exists()


def test_an_episode_that_races_its_sessions_deletion_adds_nothing(owner, session_location):
    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            locked_session = owner.sessions.select_for_update(no_key=True).get()
            pending_save = pool.submit(
                call_and_release_connection, episodes.save_episode, session_location, "Too pending_save", "r1"
            )
            wait_until(
                lambda: execute_sql("SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))")
            )
            locked_session.delete()
        pending_save.result()
    assert not Memory.objects.exists()


def test_erasing_a_user_leaves_everyone_elses(owner, outsider, session_location):
    outsider_location = build_location(outsider, session=get_or_create_session(outsider))
    for owner_location in (session_location, outsider_location):
        save_fact_with_episode(
            owner_location,
            "New job",
            "Works at Birch",
            "r2",
            replaces=save_fact_with_episode(owner_location, "My job", "Works at Alder", "r1"),
        )
        plans.create(owner_location.principal_id, "assistant", "Move house")
    store.save(replace(build_location(owner), principal_id=None), "Opening hours")
    access.log_staff_read(owner, "read", Memory.objects.all())
    access.log_staff_read(outsider, "read", Memory.objects.all())
    before = search_contents(outsider_location, "work")

    owner.user.delete()
    for model_class in (Memory, Passage, Plan):
        assert not model_class.objects.filter(principal_id=session_location.principal_id).exists()
    assert search_contents(outsider_location, "work") == before
    record = AccessRecord.objects.get()
    assert (record.owner, record.principal, len(record.memory_ids)) == (outsider, None, 4)


def test_forgetting_a_fact_erases_its_source_even_after_that_was_edited(session_location):
    fact = save_fact_with_episode(session_location, "I hav asthma", "Has asthma", "r1")
    revising.edit(Memory.objects.get(kind="episode"), "I have asthma")
    revising.forget(fact)
    assert set(Memory.objects.values_list("content", flat=True)) == {""}


@pytest.mark.parametrize(("kind", "is_shared"), [("fact", True), ("fact", False), ("episode", False)])
def test_forgetting_an_earlier_version_leaves_the_current_one(location, kind, is_shared):
    first = store.save(replace(location, principal_id=None) if is_shared else location, "Open until six", kind=kind)
    _, earlier = revising.history(revising.edit(first, "Open until nine"))
    assert revising.forget(earlier) == [earlier.pk]
    assert search_contents(location, "open") == ["Open until nine"]


def test_a_time_may_have_an_offset_that_postgresql_refuses(location):
    time = datetime.fromisoformat("2020-01-01T00:00:00+23:59")
    store.save(location, "Far east", created_at=time)
    assert Memory.objects.get().created_at == time
