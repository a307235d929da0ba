"""Compare a model's statement of a fact with the user's text, by their shared terms."""

import re

from memory.indexing.words import extract_terms

MIN_GROUNDED_RATIO = 1 / 3
MIN_JACCARD_SIMILARITY = 0.6

_IGNORED_TERMS = frozenset(extract_terms("user"))
_NAME_OR_NUMBER = re.compile(r"(?<=[^.!?:] )[A-ZÀ-Þ]\w+|\d+")
_NEGATION_TERMS = frozenset(extract_terms("no not never"))


def is_grounded(fact: str, user_text: str, corrected_fact: str = "") -> bool:
    """Return whether `fact` uses the terms of `user_text`, and adds no name or number.

    A correction may also use the terms of `corrected_fact`.
    """
    fact_terms, user_terms = _extract_term_hashes(fact), _extract_term_hashes(user_text)
    source_terms = user_terms | _extract_term_hashes(corrected_fact)
    return (
        bool(fact_terms & user_terms)
        and len(fact_terms & source_terms) >= MIN_GROUNDED_RATIO * len(fact_terms)
        and _extract_names_and_numbers(fact) <= source_terms
    )


def is_restatement(fact: str, known_fact: str) -> bool:
    """Return whether the facts share most of their terms, and all their names, numbers and negations."""
    new_terms, known_terms = _extract_term_hashes(fact), _extract_term_hashes(known_fact)
    decisive_terms = _extract_names_and_numbers(fact) | _extract_names_and_numbers(known_fact) | _NEGATION_TERMS
    return (
        bool(new_terms)
        and len(new_terms & known_terms) >= MIN_JACCARD_SIMILARITY * len(new_terms | known_terms)
        and not (new_terms ^ known_terms) & decisive_terms
    )


def _extract_term_hashes(text: str) -> set[int]:
    return set(extract_terms(text)) - _IGNORED_TERMS


def _extract_names_and_numbers(text: str) -> set[int]:
    return _extract_term_hashes(" ".join(_NAME_OR_NUMBER.findall(text)))
