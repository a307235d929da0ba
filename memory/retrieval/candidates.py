"""The candidate passages of a search, and the SQL query that loads them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conversation.db.prepared import execute_prepared
from memory.embedders import Embedding
from memory.indexing.passages import CARD
from memory.indexing.query_features import Trait
from memory.scopes import Reader

SqlFragment = tuple[str, list[Any]]  # SQL and its parameters

CARD_DTYPE = np.dtype([(name, "<" + code) for name, code in CARD.items()])


@dataclass(frozen=True, slots=True)
class Candidates:
    """Passages as parallel arrays."""

    ids: NDArray[np.int64]
    memory_ids: NDArray[np.int64]
    similarity: NDArray[np.float64]  # cosine to the query; NaN if a vector is missing or from another embedder
    cards: NDArray[Any]
    terms: NDArray[np.int32]  # of all the passages, concatenated

    def __len__(self) -> int:
        return len(self.memory_ids)

    def count_distinct_texts(self, passage_ids: NDArray[np.int64]) -> int:
        """Count the distinct memory digests among the candidates with `passage_ids`."""
        selected_ids = set(passage_ids.tolist())
        passages = zip(self.ids.tolist(), self.cards["digest"].tolist(), strict=True)
        return len({digest for pk, digest in passages if pk in selected_ids})

    def remove_duplicates(self, order: NDArray[np.intp], max_questions: int) -> Iterator[int]:
        """Yield the indexes in `order` without duplicate texts, so that questions do not displace their answer.

        Questions with the same terms count as duplicates. Those after the first `max_questions` are yielded last.
        """
        term_ends = np.cumsum(self.cards["term_count"])
        seen_keys: set[object] = set()
        question_indexes = []
        for index in order:
            card = self.cards[index]
            keys: set[object] = {int(card["digest"])}
            if is_question := card["traits"] & Trait.QUESTION.value and card["start"] == 0:
                keys.add(frozenset(self.terms[term_ends[index] - card["term_count"] : term_ends[index]].tolist()))
            if seen_keys.isdisjoint(keys):
                if is_question:
                    question_indexes.append(index)
                if not is_question or len(question_indexes) <= max_questions:
                    yield index
            seen_keys |= keys
        yield from question_indexes[max_questions:]


@dataclass(frozen=True, slots=True)
class CorpusStats:
    """Statistics of a whole scope, which ranking needs when the candidates are a subset of it."""

    passage_count: int
    mean_length: float
    mean_similarity: float
    document_frequency: dict[int, int]  # for each query term, the number of passages that contain it


@dataclass(frozen=True, slots=True)
class Query:
    """A parsed search query with its scope and filters."""

    reader: Reader
    terms: list[int]
    embedding: Embedding | None
    limit: int
    skip_requests: Collection[str] = ()
    skip_turns: bool = False
    periods: Sequence[tuple[datetime, datetime]] = ()  # the date ranges that the query mentions
    is_time_question: bool = False

    def build_from_clause(self, prefilter: SqlFragment | None = None) -> SqlFragment:
        """Build the SQL that follows FROM. Rows are looked up by `prefilter` first, then checked against the scope."""
        condition, params = self.reader.build_passage_condition()
        if self.skip_requests:
            condition, params = f"{condition} AND request_key <> ALL(%s)", [*params, list(self.skip_requests)]
        if self.skip_turns:
            condition += " AND request_key = ''"
        if prefilter is None:
            return f"matrix_memory_passage WHERE {condition}", params
        # OFFSET 0 prevents the planner from merging the two conditions and scanning the whole scope.
        subquery = f"SELECT * FROM matrix_memory_passage WHERE {prefilter[0]} OFFSET 0"
        return f"({subquery}) prefiltered WHERE {condition}", [*prefilter[1], *params]


def load_candidates(query: Query, prefilter: SqlFragment | None = None, max_rows: int | None = None) -> Candidates:
    """Load up to `max_rows` passages in the query's scope: all of them, or those that match `prefilter`."""
    from_clause, from_params = query.build_from_clause(prefilter)
    embedding = query.embedding
    [columns] = execute_prepared(
        f"""
        SELECT string_agg(int8send(id) || int8send(memory_id), ''), string_agg(float8send(distance), ''),
               string_agg(card, ''), string_agg(terms, '')
        FROM (
            SELECT id, memory_id, card, terms,
                   CASE WHEN embedder = %s AND dimensions = %s THEN vector <#> %s ELSE 'NaN' END AS distance
            FROM {from_clause} LIMIT {max_rows or "ALL"}
        ) passages
        """,
        [*((embedding.embedder, embedding.dimensions, embedding.literal) if embedding else [None] * 3), *from_params],
        # Without a prefilter, a generic plan might scan a large owner's rows to answer a small owner's query.
        keep_plan=prefilter is not None,
    )
    ids, distances, cards, terms = (column or b"" for column in columns)
    id_pairs = np.frombuffer(ids, ">i8").astype(np.int64)
    return Candidates(
        id_pairs[::2],
        id_pairs[1::2],
        -np.frombuffer(distances, ">f8"),
        np.frombuffer(cards, CARD_DTYPE),
        np.frombuffer(terms, "<i4"),
    )
