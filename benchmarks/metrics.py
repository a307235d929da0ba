"""The metrics that the benchmark reports, and the target of each."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.servers import MATRIX

Results = dict[str, dict[str, float]]  # by metric, then by server


class TargetResult(NamedTuple):
    ratio: str
    target: str
    met: bool | None  # None if there is no target, or its reference value is missing


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is_better: bool = False
    min_peer_ratio: float | None = None  # relative to the best peer
    goal: float | None = None
    peer_metric: str = ""  # the peer metric to compare with, if not this one
    max_value: float | None = None  # absolute, or a multiple of `baseline`
    baseline: str = ""
    min_value: float | None = None

    def check_target(self, key: str, results: Results) -> TargetResult:
        """Compare Matrix's value for `key` with the target of this metric."""
        matrix_value = results[key].get(MATRIX)
        peer_ratio = self.get_peer_ratio(key, results)
        ratio = f"{peer_ratio:.2f}x best peer" if peer_ratio else ""
        if self.min_peer_ratio:
            goal = f" (goal {self.goal:g}x)" if self.goal else ""
            return TargetResult(
                ratio, f">= {self.min_peer_ratio:g}x{goal}", peer_ratio >= self.min_peer_ratio if peer_ratio else None
            )
        if self.min_value and matrix_value is not None:
            return TargetResult(ratio, f">= {self.min_value:g} (goal {self.goal:g})", matrix_value >= self.min_value)
        if self.max_value is None or matrix_value is None:
            return TargetResult(ratio, "", None)
        if not self.baseline:
            goal = f" (goal {self.goal:g})" if self.goal else ""
            return TargetResult(ratio, f"<= {self.max_value:g}{goal}", matrix_value <= self.max_value)
        if not (baseline := results.get(self.baseline, {}).get(MATRIX)):
            return TargetResult("", f"<= {self.max_value:g}x", None)
        return TargetResult(
            f"{matrix_value / baseline:.2f}x {self.baseline}",
            f"<= {self.max_value:g}x",
            matrix_value / baseline <= self.max_value,
        )

    def get_peer_ratio(self, key: str, results: Results) -> float | None:
        """Return the factor by which Matrix outperforms the best peer. Below 1, Matrix is worse."""
        matrix_value = results[key].get(MATRIX)
        peer_values = [value for name, value in results.get(self.peer_metric or key, {}).items() if name != MATRIX]
        if not matrix_value or not peer_values or not all(peer_values):
            return None
        return matrix_value / max(peer_values) if self.higher_is_better else min(peer_values) / matrix_value


def _build_interface_metrics(key: str, label: str, max_value: float | None = 1.5) -> dict[str, Metric]:
    return {
        key: Metric(f"CPU per turn, {label}, ms", max_value=max_value, baseline="websocket"),
        f"{key}_x10": Metric("  at 320 sessions", max_value=max_value, baseline="websocket_x10"),
    }


METRICS = {
    "turns": Metric("Turns per second, 32 sessions", higher_is_better=True, min_peer_ratio=5, goal=10),
    "cpu": Metric("Server CPU per turn, ms"),
    "postgres_cpu": Metric("PostgreSQL CPU per turn, ms"),
    "paced": Metric("Paced streams held", higher_is_better=True, min_peer_ratio=3, goal=8),
    "first_short": Metric("First token, 20 messages, ms", min_peer_ratio=1, goal=2),
    "first_long": Metric("First token, 500 messages, ms", min_peer_ratio=3, goal=6),
    "idle": Metric("Idle memory, MB", max_value=160, goal=120),
    "stored": Metric("Stored per turn, kB", max_value=5, goal=2.3),
    "remembering": Metric("Turns per second, 1,000 memories", True, min_peer_ratio=2, peer_metric="turns"),
    "remembering_cpu": Metric("  server CPU per turn, ms"),
    "idle_embedder": Metric("  idle memory with the embedder, MB"),
    "cached_chat": Metric("Cached input in turn 20, Chat Completions, %", min_value=85, goal=95),
    "cached_responses": Metric("  Responses", min_value=85, goal=95),
    "cached_messages": Metric("  Anthropic Messages", min_value=85, goal=95),
    "tool_round": Metric("Own time per tool round, ms", max_value=10),
    **_build_interface_metrics("websocket", "websocket", None),
    **_build_interface_metrics("sse", "SSE"),
    **_build_interface_metrics("sse_apart", "SSE by a second request"),
    **_build_interface_metrics("blocking", "blocking HTTP"),
    **_build_interface_metrics("completions", "/v1/chat/completions"),
    **_build_interface_metrics("redis", "websocket with Redis"),
    "windowed": Metric("First token, small window, 500 messages, ms"),
    "windowed_x10": Metric("  5,000 messages", max_value=1.5, baseline="windowed"),
    "page_small": Metric("Open a session of 50 messages, ms"),
    "page": Metric("  500 messages", max_value=2, baseline="page_small"),
    "page_x10": Metric("  5,000 messages", max_value=2, baseline="page_small"),
    "list": Metric("List sessions, of 100, ms"),
    "list_x10": Metric("  of 1,000", max_value=2, baseline="list"),
    "replay": Metric("Replay 25 turns, ms"),
    "replay_x10": Metric("  250 turns", max_value=12, baseline="replay"),
    "search": Metric("Search 1,000 memories, ms"),
    "search_x10": Metric("  10,000", max_value=2, baseline="search"),
    "import": Metric("Import 2,000 turns, ms"),
    "import_x10": Metric("  20,000", max_value=12, baseline="import"),
    "admin": Metric("The admin list that grows most, 1,000 rows, ms"),
    "admin_x10": Metric("  10,000 rows", max_value=3, baseline="admin"),
    "local_second": Metric("First token, starter model, second turn, ms"),
    "local_tenth": Metric("  tenth turn", max_value=1.5, baseline="local_second"),
    "start": Metric("Warm start, ms", max_value=3000),
    "invoke": Metric("matrix invoke, ms", max_value=1000),
}


def format_value(value: float) -> str:
    """Format `value` with one decimal place, or with none if it is whole or at least 100."""
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}"


def format_table(results: Results, server_names: list[str]) -> str:
    """Return `results` as a Markdown table for the docs."""
    rows = [["", *server_names, "Ratio", "Target", ""]]
    for key, metric in METRICS.items():
        if key in results:
            ratio, target, met = metric.check_target(key, results)
            values = [format_value(results[key][name]) if name in results[key] else "" for name in server_names]
            rows.append([metric.label, *values, ratio, target, {True: "met", False: "MISSED", None: ""}[met]])
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)
