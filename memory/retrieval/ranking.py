"""Scores candidates against a query, with pure functions over arrays.

A passage's score combines its own match, the match of the surrounding conversation, and the features of the query.
The weights are rounded from values fitted on LoCoMo; docs/retrieval.md explains each component.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memory.indexing.query_features import DAY, Trait
from memory.retrieval.candidates import Candidates, CorpusStats, Query

Scores = NDArray[np.float64]

SEMANTIC_WEIGHT, KEYWORD_WEIGHT = 0.5, 0.5
MIN_SIMILARITY_SPREAD = 0.15  # if no cosine exceeds the mean by this much, the semantic score is scaled down
BM25_K1, BM25_B = 1.2, 0.5

NEIGHBOUR_WEIGHTS = {1: 0.8, 2: 0.6, -1: 0.6, -2: 0.5}  # by offset: 1 is the previous message, -1 the next
NEIGHBOUR_KEYWORD_WEIGHT, NEIGHBOUR_MATCH_WEIGHT = 0.8, 0.2
ANSWER_WEIGHT, SESSION_WEIGHT, LENGTH_WEIGHT = 0.4, 0.7, 0.25

SPEAKER_WEIGHT, PERIOD_WEIGHT, TIME_WEIGHT = 0.5, 1.0, 0.6
PERIOD_DECAY_SECONDS = 7 * DAY.total_seconds()  # users often mention an event in the days after it
PROMOTED_COUNT = 2


def score_candidates(candidates: Candidates, stats: CorpusStats | None, query: Query) -> Scores:
    """Return a score from 0 to 1 for each candidate. Scores are comparable within one search only."""
    cards = candidates.cards
    matches_speaker = np.isin(cards["speaker"], query.terms)
    speaker_terms = set(cards["speaker"][matches_speaker].tolist())
    topic_terms = [term for term in query.terms if term not in speaker_terms] or query.terms
    term_weights, term_scores = _compute_bm25(candidates, stats, topic_terms)
    keyword_scores = term_weights @ term_scores
    similarity = candidates.similarity
    semantic_scores = np.where(np.isnan(similarity), keyword_scores, _normalize_similarity(similarity, stats))
    base_scores = SEMANTIC_WEIGHT * semantic_scores + KEYWORD_WEIGHT * keyword_scores

    match_scores = np.maximum(base_scores, 0)
    # A date counts for more if the topic also matches: "my trip in March" may have been mentioned in January.
    period_scores = PERIOD_WEIGHT * _score_periods(cards["time"], query.periods) * (0.4 + match_scores)
    direct_scores = base_scores + (SPEAKER_WEIGHT * matches_speaker + period_scores)
    total_scores = direct_scores + _score_context(candidates, match_scores, term_weights, term_scores)
    if query.is_time_question:
        relative_scores = np.clip(total_scores / max(total_scores.max(), 1e-9), 0, 1)
        total_scores += TIME_WEIGHT * _has_trait(cards, Trait.MENTIONS_TIME) * relative_scores
    scores: Scores = 1 / (1 + np.exp(1 - _promote_direct_matches(total_scores, direct_scores)))
    return scores


def compute_idf(passage_count: int, document_frequencies: NDArray[np.intp]) -> Scores:
    """Return BM25's inverse document frequency of terms that occur in `document_frequencies` passages."""
    return np.log1p((passage_count - document_frequencies + 0.5) / (document_frequencies + 0.5))


def _compute_bm25(candidates: Candidates, stats: CorpusStats | None, terms: list[int]) -> tuple[Scores, Scores]:
    """Return each term's weight and its saturated frequency in each passage. Their product is at most about 1."""
    lengths = candidates.cards["term_count"]
    term_ends = np.cumsum(lengths)
    counts = np.zeros((len(terms), len(candidates)))
    for row, term in zip(counts, terms, strict=True):
        passage_indexes = term_ends.searchsorted(np.flatnonzero(candidates.terms == term), "right")
        row += np.bincount(passage_indexes, minlength=len(candidates))
    frequencies = (
        np.array([stats.document_frequency[term] for term in terms]) if stats else np.count_nonzero(counts, axis=1)
    )
    passage_count, mean_length = (stats.passage_count, stats.mean_length) if stats else (len(lengths), lengths.mean())
    weights = compute_idf(passage_count, frequencies)
    occurs = counts.any(axis=1)
    damping = BM25_K1 * (1 - BM25_B + BM25_B * lengths / max(mean_length, 1))
    term_scores = counts[occurs] / (counts[occurs] + damping)
    # If scaled by the best score alone, one common word shared by chance would count as a perfect match.
    best_score, full_match_score = (weights[occurs] @ term_scores).max(), weights.sum() / (1 + BM25_K1)
    return weights[occurs] / max(best_score, np.sqrt(best_score * full_match_score), 1e-9), term_scores


def _normalize_similarity(similarity: Scores, stats: CorpusStats | None) -> Scores:
    """Rescale cosines so that the mean is 0 and the highest is at most 1."""
    valid = similarity[~np.isnan(similarity)]
    if not len(valid):
        return similarity
    # The mean includes one extra passage with similarity 0, which matters when there are few candidates.
    mean = stats.mean_similarity if stats else valid.sum() / (len(valid) + 1)
    normalized: Scores = (similarity - mean) / max(valid.max() - mean, MIN_SIMILARITY_SPREAD)
    return normalized


def _score_context(candidates: Candidates, match_scores: Scores, term_weights: Scores, term_scores: Scores) -> Scores:
    """Score each passage by its neighbours in the session. A memory without a session is its own context."""
    cards = candidates.cards
    order = np.lexsort((candidates.memory_ids, cards["time"], cards["session"]))
    sessions, match_scores, term_scores = cards["session"][order], match_scores[order], term_scores.take(order, axis=1)
    starts_group = np.append(True, (sessions[1:] != sessions[:-1]) | (sessions[1:] == 0))
    group_ids = np.cumsum(starts_group) - 1

    neighbour_terms, neighbour_matches = term_scores.copy(), np.zeros(len(candidates))
    for offset, weight in NEIGHBOUR_WEIGHTS.items():
        target, source = (np.s_[offset:], np.s_[:-offset]) if offset > 0 else (np.s_[:offset], np.s_[-offset:])
        pair_weights = weight * (group_ids[target] == group_ids[source])
        neighbour_terms[:, target] = np.maximum(neighbour_terms[:, target], pair_weights * term_scores[:, source])
        neighbour_matches[target] += pair_weights * match_scores[source]
    answer_scores = np.append(0, (match_scores * _has_trait(cards, Trait.QUESTION)[order])[:-1]) * ~starts_group
    session_scores = np.maximum.reduceat(match_scores, np.flatnonzero(starts_group))[group_ids]
    # Short replies such as "Wow, thanks!" are adjacent to most relevant messages, so longer messages score higher.
    log_lengths = np.log1p(cards["term_count"][order].astype(np.float64))
    length_scores = np.clip(log_lengths - log_lengths.mean(), -1.5, 0.75) * (np.bincount(group_ids)[group_ids] > 1)

    context_scores = np.empty(len(candidates))
    context_scores[order] = (
        NEIGHBOUR_KEYWORD_WEIGHT * (term_weights @ neighbour_terms)
        + NEIGHBOUR_MATCH_WEIGHT * neighbour_matches
        + ANSWER_WEIGHT * answer_scores
        + SESSION_WEIGHT * session_scores
        + LENGTH_WEIGHT * length_scores
    )
    return context_scores


def _score_periods(times: Scores, periods: Sequence[tuple[datetime, datetime]]) -> Scores:
    """Score each timestamp: 1 within one of `periods`, decaying after it, and 0 before it."""
    scores = np.zeros(len(times))
    for start, end in periods:
        decay = np.exp(-np.maximum(times - end.timestamp(), 0) / PERIOD_DECAY_SECONDS)
        scores = np.maximum(scores, decay * (times >= (start - DAY / 2).timestamp()))  # allows for any time zone
    return scores


def _promote_direct_matches(total_scores: Scores, direct_scores: Scores) -> Scores:
    """Rank the `PROMOTED_COUNT` best direct matches first, so that context scores never displace them."""
    count = min(PROMOTED_COUNT, len(direct_scores))
    threshold = np.partition(direct_scores, -count)[-count]
    is_promoted = (direct_scores >= threshold) & (direct_scores > 0)
    return np.where(is_promoted, total_scores.max() + 0.01 + direct_scores - threshold, total_scores)


def _has_trait(cards: NDArray[Any], trait: Trait) -> NDArray[np.bool_]:
    mask: NDArray[np.bool_] = cards["traits"] & trait.value > 0
    return mask
