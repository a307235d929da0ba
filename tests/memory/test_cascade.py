"""Checks the SQL of each scope against a reference implementation of the scope table."""

from dataclasses import replace

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conversation.errors import Invalid
from memory import search, store
from memory.models import Level
from memory.scopes import SCOPES, Reader
from tests.memory.support import build_location, get_or_create_session

MOUNTS = ["shop", "shop.a", "shop.ab", "shop.a.b", "shop_a", "shopxa.b", "other"]


def is_selected(scope, location, saved, level):
    if saved.tenant != location.tenant or saved.principal_id not in (None, location.principal_id):
        return False
    if scope == "global":
        return True
    same_session = location.session_id is not None and saved.session_id == location.session_id
    same_instance = saved.instance == location.instance
    segments = location.mount.split(".")
    in_scope = {
        "none": False,
        "session": same_session,
        "instance": same_instance,
        "actor": saved.mount == location.mount,
        "class": saved.actor_class == location.actor_class,
        "subtree": saved.mount.split(".")[: len(segments)] == segments,
        "profile": saved.profile_key == location.profile_key,
    }
    return in_scope[scope] and {"actor": True, "session": same_session, "instance": same_instance}[level]


@st.composite
def draw_location(draw, sessions):
    principal = draw(st.sampled_from(list(sessions)))
    return build_location(
        principal,
        draw(st.sampled_from(MOUNTS)),
        session=draw(st.sampled_from([None, *sessions[principal]])),
        instance=draw(st.sampled_from(["", "one", "two"])),
        actor_class=draw(st.sampled_from(["Orders", "Desk"])),
        profile_key=draw(st.sampled_from(["default", "edit"])),
    )


@st.composite
def draw_location_and_level(draw, sessions):
    saved_location = draw(draw_location(sessions))
    if draw(st.integers(0, 4)) == 4:
        saved_location = replace(saved_location, principal_id=None, session_id=None)
    return saved_location, draw(
        st.sampled_from([level for level in Level.values if saved_location.session_id or level != "session"])
    )


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(data=st.data())
def test_every_scope_selects_what_the_table_says(owner, outsider, owner_elsewhere, data):
    sessions = {
        principal: [get_or_create_session(principal, "a"), get_or_create_session(principal, "b")]
        for principal in (owner, outsider, owner_elsewhere)
    }
    saved = data.draw(st.lists(draw_location_and_level(sessions), min_size=15, max_size=30))
    readers = data.draw(st.lists(draw_location(sessions), min_size=1, max_size=2))
    pair = data.draw(st.tuples(st.sampled_from(SCOPES), st.sampled_from(SCOPES)))
    with transaction.atomic():
        store.save_many(
            [store.Draft(saved_location, f"note {n}", level) for n, (saved_location, level) in enumerate(saved)]
        )
        for location in (*readers, *(saved_location for saved_location, _ in saved[:1] if saved_location.principal_id)):
            for scopes in (*((scope,) for scope in SCOPES), pair):
                expected = {
                    f"note {n}"
                    for n, (saved_location, level) in enumerate(saved)
                    if all(is_selected(scope, location, saved_location, level) for scope in scopes)
                }
                reader = Reader(location, scopes)
                assert {hit.memory.content for hit in search.search(reader, "note", 100)} == expected
                assert set(reader.get_memories().values_list("content", flat=True)) == expected
        transaction.set_rollback(True)


def test_a_subtree_matches_whole_mount_segments(owner):
    for mount in MOUNTS:
        store.save(build_location(owner, mount), mount)
    subtree_memories = Reader(build_location(owner, "shop.a"), ("subtree",)).get_memories()
    assert sorted(memory.content for memory in subtree_memories) == ["shop.a", "shop.a.b"]


@pytest.mark.parametrize("scopes", [(), ("everything",), ("actor", "")])
def test_a_reader_needs_known_scopes(location, scopes):
    with pytest.raises(Invalid, match="scope"):
        Reader(location, scopes)
