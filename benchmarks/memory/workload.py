"""The memories, queries and vectors that every store receives. The peers' virtualenv also imports this module."""

import os
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

TOP_K = 10
WORKLOAD_PATH_VARIABLE = "BENCHMARK_WORKLOAD"


class UserText(NamedTuple):
    owner: str
    text: str


class SearchResult(NamedTuple):
    memory_indexes: list[int]  # into `Workload.memories`
    milliseconds: float


@dataclass
class Workload:
    memories: list[UserText]
    queries: list[UserText]
    row_by_text: dict[str, int]
    vectors: np.ndarray

    def get_vector(self, text: str) -> list[float]:
        """Return the precomputed vector of `text`."""
        return self.vectors[self.row_by_text[text]].tolist()

    def run_queries(
        self, search: Callable[[str, str], list[int]], query_slice: slice = slice(None)
    ) -> list[SearchResult]:
        """Run and time `search` for each query in `query_slice`."""
        results = []
        for owner, text in self.queries[query_slice]:
            start_time = time.perf_counter()
            results.append(SearchResult(search(owner, text), 1000 * (time.perf_counter() - start_time)))
        return results

    def save(self, directory: Path) -> dict[str, str]:
        """Write the workload to `directory`, and return the environment that another process needs to `load` it."""
        path = directory / "workload.pickle"
        path.write_bytes(pickle.dumps(self))
        return {WORKLOAD_PATH_VARIABLE: str(path)}

    @staticmethod
    def load() -> Workload:
        """Read the workload from the path in `WORKLOAD_PATH_VARIABLE`."""
        return pickle.loads(Path(os.environ[WORKLOAD_PATH_VARIABLE]).read_bytes())
