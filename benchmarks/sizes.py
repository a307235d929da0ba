"""Workload sizes for a full run and for a smoke run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    session_count: int = 32
    seconds: float = 5
    sample_count: int = 24
    round_count: int = 6
    probe_streams: int = 16
    search_steps: int = 5
    max_streams: int = 2000  # MATRIX_TURNS_PER_SERVER's default
    long_history_messages: int = 500
    window_tokens: int = 16_000  # less than a long history
    memory_count: int = 1000
    listed_sessions: int = 100
    imported_turns: int = 2000
    admin_rows: int = 1000
    local_turns: int = 10
    start_count: int = 5


FULL = Sizes()
SMOKE = Sizes(
    session_count=2,
    seconds=0.2,
    sample_count=3,
    round_count=1,
    probe_streams=2,
    search_steps=1,
    max_streams=3,
    long_history_messages=20,
    window_tokens=2000,
    memory_count=10,
    listed_sessions=2,
    imported_turns=10,
    local_turns=2,
    start_count=1,
)
