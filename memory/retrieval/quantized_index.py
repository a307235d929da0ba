"""A compact in-memory vector and keyword index that shortlists passages. It performs no I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MIN_RESCORED_ROWS = 5000  # in a larger index, Hamming distance preselects this many rows, or 5% if that is more
SIGNIFICANT_FRACTION = 0.6  # of a query's dimensions, by magnitude: the signs of the others are mostly noise
_ROW_BITS = 32

Ids = NDArray[np.int64]
Vector = NDArray[np.float32]


class Batch(NamedTuple):
    """Passages to add to an index, as parallel arrays."""

    ids: Ids
    times: NDArray[np.float64]
    vectors: Vector  # a row of zeros for a passage without a vector
    terms: NDArray[np.int32]  # of all the passages, concatenated
    term_counts: NDArray[np.int16]


@dataclass(frozen=True, slots=True)
class QuantizedIndex:
    """An immutable index of int8 vectors, their sign bits, and an inverted index of terms."""

    ids: Ids  # oldest first
    times: NDArray[np.float64]
    centroid: Vector  # vectors are stored as residuals from it, because some models' vectors share a direction
    vectors: NDArray[np.int8]
    scales: Vector  # the factor that converts each row of `vectors` back to its residual
    signs: NDArray[np.uint64]  # one column per vector
    postings: NDArray[np.int64]  # sorted; the term is in the high bits and the row number in the low bits
    total_term_count: int = 0

    @classmethod
    @cache
    def create_empty(cls, dimensions: int) -> Self:
        """Return an index with no rows, for vectors with `dimensions`."""
        empty, vectors = np.empty(0, np.int64), np.empty((0, dimensions), np.int8)
        centroid = np.zeros(dimensions, np.float32)
        return cls(empty, np.empty(0), centroid, vectors, centroid[:0], _pack_bits(vectors > 0), empty)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def nbytes(self) -> int:
        """The total size of the arrays."""
        arrays = self.ids, self.times, self.vectors, self.scales, self.signs, self.postings
        return sum(array.nbytes for array in arrays)

    def concatenate_batches(self, batches: Iterable[Batch]) -> QuantizedIndex:
        """Return a new index with the rows of this one, followed by those of `batches`."""
        segments, row_count = [self], len(self)
        for batch in batches:
            centroid = segments[-1].centroid if row_count else batch.vectors.mean(axis=0)
            segments.append(_quantize_batch(batch, centroid, row_count))
            row_count += len(batch.ids)
        postings = np.concatenate([segment.postings for segment in segments])
        postings.sort()
        return QuantizedIndex(
            np.concatenate([segment.ids for segment in segments]),
            np.concatenate([segment.times for segment in segments]),
            segments[-1].centroid,
            np.concatenate([segment.vectors for segment in segments]),
            np.concatenate([segment.scales for segment in segments]),
            np.concatenate([segment.signs for segment in segments], axis=1),
            postings,
            sum(segment.total_term_count for segment in segments),
        )

    def find_nearest(self, query: Vector, count: int, periods: Sequence[tuple[float, float]] = ()) -> Ids:
        """Return the ids of `count` approximate nearest neighbours, nearest first, within `periods` if given."""
        rows = np.arange(len(self))
        if periods:
            rows = rows[np.any([(start <= self.times) & (self.times <= end) for start, end in periods], axis=0)]
        if len(query) and len(rows) > (rescored_count := max(MIN_RESCORED_ROWS, len(rows) // 20, count)):
            rows = rows[_find_top_indexes(-self._compute_hamming_distances(query)[rows], rescored_count)]
        vectors = self.vectors if len(rows) == len(self) else self.vectors.take(rows, axis=0)
        return self._select_top_ids(rows, np.einsum("ij,j->i", vectors, query) * self.scales[rows], count)

    def find_by_terms(self, terms: Sequence[int], weights: Iterable[float], count: int) -> Ids:
        """Return the ids of up to `count` passages with the highest total weight of `terms`, highest first."""
        scores = np.zeros(len(self), np.float32)
        for (start, stop), weight in zip(self._find_posting_ranges(terms), weights, strict=True):
            scores[self.postings[start:stop] & (2**_ROW_BITS - 1)] += weight
        rows = np.flatnonzero(scores > 0)
        return self._select_top_ids(rows, scores[rows], count)

    def get_document_frequencies(self, terms: Sequence[int]) -> NDArray[np.intp]:
        """Return the number of passages that contain each of `terms`."""
        ranges = self._find_posting_ranges(terms)
        return ranges[:, 1] - ranges[:, 0]

    def _find_posting_ranges(self, terms: Sequence[int]) -> NDArray[np.intp]:
        """Return the start and stop offsets in `postings` of each of `terms`."""
        lower_bounds = np.array(terms, np.int64)[:, None] << _ROW_BITS
        ranges: NDArray[np.intp] = self.postings.searchsorted(lower_bounds + np.array([0, 2**_ROW_BITS - 1]))
        return ranges

    def _compute_hamming_distances(self, query: Vector) -> NDArray[np.int32]:
        """Count, for each row, the significant dimensions in which its residual and the query's differ in sign."""
        residual = query - self.centroid
        is_significant = abs(residual) >= np.sort(abs(residual))[int(len(residual) * (1 - SIGNIFICANT_FRACTION))]
        distances = np.zeros(len(self), np.int32)
        query_words = _pack_bits(np.stack([residual > 0, is_significant]))
        for row_signs, (query_signs, mask) in zip(self.signs, query_words, strict=True):
            distances += np.bitwise_count((row_signs ^ query_signs) & mask)
        return distances

    def _select_top_ids(self, rows: NDArray[np.intp], scores: NDArray[Any], count: int) -> Ids:
        scores = scores + rows * 1e-12  # breaks ties in favour of the newer row
        top_indexes = _find_top_indexes(scores, count)
        top_ids: Ids = self.ids[rows[top_indexes[np.argsort(-scores[top_indexes])]]]
        return top_ids


def _quantize_batch(batch: Batch, centroid: Vector, first_row: int) -> QuantizedIndex:
    residuals = batch.vectors - centroid
    scales = abs(residuals).max(axis=1, initial=1e-9) / 127
    rows = np.repeat(np.arange(len(batch.ids)) + first_row, batch.term_counts)
    postings = np.sort(batch.terms.astype(np.int64) << _ROW_BITS | rows)
    unique_postings = postings[np.diff(postings, prepend=-1) != 0]
    vectors = np.rint(residuals / scales[:, None]).astype(np.int8)
    signs = _pack_bits(residuals > 0)
    return QuantizedIndex(batch.ids, batch.times, centroid, vectors, scales, signs, unique_postings, len(batch.terms))


def _pack_bits(bits: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Pack each row of `bits` into 64-bit words and transpose the result, so that a scan reads memory sequentially."""
    packed = np.packbits(bits, axis=1)
    padded = np.zeros((len(packed), -(-packed.shape[1] // 8) * 8), np.uint8)
    padded[:, : packed.shape[1]] = packed
    return padded.view(np.uint64).T.copy()


def _find_top_indexes(scores: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Return the indexes of the `count` highest scores, unordered."""
    return np.argpartition(scores, -count)[-count:] if len(scores) > count else np.arange(len(scores))
