"""Keyword and semantic ranking."""

from datetime import UTC, datetime

import pytest

from conversation.errors import Invalid
from memory import embedders, search, store
from memory.scopes import Reader
from tests.memory.support import build_location, get_or_create_session, save_contents, search_contents, use_embedder

NOTES = [
    "My order number is AB-10423.",
    "My order number is AB-10424.",
    "My sister is called Zoë Okonkwo.",
    "我的猫叫小白，它喜欢吃鱼。",
    "我下个月要去北京出差。",
    "Я живу в Новосибирске.",
    "मुझे चाय पसंद है",
    "I am allergic to peanuts.",
    "I drive an old Volvo estate.",
    "My dog is called Biscuit.",
]
KEYWORD_QUERIES = [
    ("AB-10424", 1),
    ("ab10423", 0),
    ("zoe", 2),
    ("我的猫叫什么", 3),
    ("北京", 4),
    ("живу", 5),
    ("चाय", 6),
]


@pytest.mark.parametrize("embedder", ["none", "local"])
def test_names_numbers_and_other_scripts_are_found(location, settings, embedder):
    use_embedder(settings, embedder)
    embedders.prepare_embedder()
    save_contents(location, NOTES)
    assert [search_contents(location, query)[0] for query, _ in KEYWORD_QUERIES] == [
        NOTES[index] for _, index in KEYWORD_QUERIES
    ]


@pytest.mark.parametrize("in_one_session", [False, True])
def test_meaning_is_found_without_a_shared_word(owner, settings, in_one_session):
    use_embedder(settings, "local")
    embedders.prepare_embedder()
    location = build_location(owner, session=get_or_create_session(owner) if in_one_session else None)
    long_content = (
        "The committee discussed the quarterly budget at length. " * 300 + "The spare key is under the flowerpot."
    )
    save_contents(location, [*NOTES, long_content])
    assert search_contents(location, "Which foods must I avoid?")[0] == "I am allergic to peanuts."
    assert search_contents(location, "What car do I have?")[0] == "I drive an old Volvo estate."
    [hit] = search.search(Reader(location), "spare key", 1)
    assert hit.memory.content == long_content
    assert hit.get_excerpt(600).startswith("…") and hit.get_excerpt(600).endswith("flowerpot.")


def test_the_newer_of_equal_matches_comes_first(location):
    old, new, older = (
        store.save(location, "I like tea", created_at=datetime(year, 1, 1, tzinfo=UTC)) for year in (2021, 2022, 2020)
    )
    assert [hit.memory for hit in search.search(Reader(location), "tea")] == [new, old, older]
    assert [hit.memory for hit in search.rank_memories(Reader(location), "tea", None, 10, distinct=True)] == [new]


def test_a_date_or_a_speaker_in_the_query_breaks_ties(location):
    for month, speaker in ((1, "Ada"), (5, "Bo"), (9, "Cy")):
        store.save(location, f"{speaker}: We went hiking", created_at=datetime(2023, month, 3, tzinfo=UTC))
    store.save(location, "Cy: Ada went hiking")
    assert search_contents(location, "Who went hiking in May 2023?")[0] == "Bo: We went hiking"
    assert search_contents(location, "Did Ada go hiking?")[0] == "Ada: We went hiking"


def test_an_answer_is_found_by_the_question_before_it(owner, location, settings):
    use_embedder(settings, "none")
    save_contents(
        build_location(owner, session=get_or_create_session(owner)),
        ["Which instrument do you play?", "The clarinet, since school."],
    )
    save_contents(location, [f"Unrelated remark {n}" for n in range(20)])
    assert "The clarinet, since school." in search_contents(location, "instrument", 2)


@pytest.mark.parametrize("query", ["the", "?!", "a\x00b", "'; --%s \\", "word " * 50_000], ids=range(5))
def test_any_query_returns_every_memory_up_to_the_limit(location, query):
    save_contents(location, ["one", "two", "!!!"])
    assert len(search_contents(location, query)) == 3


@pytest.mark.parametrize(("query", "limit"), [(" ", 10), ("tea", 0), ("tea", 1001)])
def test_bad_searches_are_refused(location, query, limit):
    with pytest.raises(Invalid):
        search_contents(location, query, limit)
