"""Passage splitting, tokenization, date extraction and grounding."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.remembering.grounding import is_grounded, is_restatement
from memory.indexing import passages, query_features
from memory.indexing.words import compute_digest, extract_terms

NOW = datetime(2025, 6, 15, 12, tzinfo=UTC)


@given(st.lists(st.text(max_size=30) | st.sampled_from(["word ", "漢字" * 90, "x" * 700, " " * 600]), max_size=40))
def test_passages_cover_every_character_and_fit_the_embedder(parts):
    content = "".join(parts) + "."
    spans = passages.compute_spans(content)
    covered = {index for start, stop in spans for index in range(start, stop)}
    assert all(index in covered for index, character in enumerate(content) if not character.isspace())
    assert all(len("".join(content[a:b].split()).encode()) <= passages.PASSAGE_BYTES for a, b in spans)


def test_a_huge_prompt_keeps_passages_of_its_start_and_end():
    content = "word " * 200_000 + "end"
    spans = passages.compute_spans(content)
    assert (len(spans), spans[0][0], spans[-1][1]) == (passages.MAX_PASSAGES, 0, len(content))


@pytest.mark.parametrize(
    ("query", "content"),
    [
        ("painting", "She paints"),
        ("buy", "I bought it"),
        ("zoe", "ZOË's cat"),
        ("ab1042", "AB-1042"),
        ("1042", "x1042"),
    ],
)
def test_other_forms_of_a_word_share_a_term(query, content):
    assert set(extract_terms(query)) & set(extract_terms(content))


def test_digests_ignore_only_case_spacing_and_a_full_stop():
    assert compute_digest("I like  Tea.") == compute_digest("i like tea")
    assert len({compute_digest("Ada owes Bo"), compute_digest("Bo owes Ada"), compute_digest("Ada owes Bo?")}) == 3


@pytest.mark.parametrize(
    ("query", "start", "days"),
    [
        ("on 7 May, 2023", "2023-05-07", 1),
        ("on May 7th 2023", "2023-05-07", 1),
        ("2023-05-07", "2023-05-07", 1),
        ("2023年5月7日", "2023-05-07", 1),
        ("31.01.2023", "2023-01-31", 1),
        ("in Oct 2022", "2022-10-01", 31),
        ("during 2021", "2021-01-01", 365),
        ("what did I say yesterday", "2025-06-14", 1),
    ],
)
def test_dates_are_extracted_from_a_query(query, start, days):
    [(first, last)] = query_features.extract_periods(query, NOW)
    assert (first.date().isoformat(), (last - first).days) == (start, days)


@pytest.mark.parametrize("query", ["May I march?", "order 2023", "30 February 2023", "2023-13-40"])
def test_invalid_or_ambiguous_dates_are_ignored(query):
    assert query_features.extract_periods(query, NOW) == []


@pytest.mark.parametrize(
    ("fact", "grounded"),
    [
        ("The user works at Alder.", True),
        ("The user works at Birch.", False),
        ("The user has worked at Alder for 12 years.", False),
        ("The user loves sailing.", False),
    ],
)
def test_a_fact_must_be_in_the_users_words(fact, grounded):
    assert is_grounded(fact, "These days I work at Alder") == grounded


def test_restating_keeps_names_numbers_and_negations():
    assert is_restatement("The user owns a red boat", "User owns a big red boat.")
    assert not is_restatement("The user owns 2 red boats", "The user owns 3 red boats")
    assert not is_restatement("The user doesn't like green tea", "The user likes green tea")
