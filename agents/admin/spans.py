"""A trace as a waterfall: its turns and tool calls, with each turn's recall and model calls between them."""

from collections.abc import Sequence
from dataclasses import dataclass

from agents.admin import formatters
from agents.admin.charts import get_axis_max
from conversation.frames import ActivityFrame
from conversation.spans import Span, build_span_tree

LONG_PAUSE_MS = 2000  # between two turns, as when an approval waits; the waterfall omits longer gaps
MAX_INDENT = 8
MIN_WIDTH_FRACTION = 0.006
TICK_COUNT = 4


@dataclass(frozen=True)
class WaterfallRow:
    """A span's bar. `x` and `width` are percentages of the time axis."""

    span: Span
    indent: range
    x: str
    width: str
    pause: int  # milliseconds omitted before this row


@dataclass(frozen=True)
class Waterfall:
    """The rows of a trace, and its duration without long pauses."""

    rows: list[WaterfallRow]
    ms: int

    @property
    def ticks(self) -> list[str]:
        return [formatters.format_duration(get_axis_max(self.ms) * step / TICK_COUNT) for step in range(TICK_COUNT)]

    def find(self, span_id: str) -> Span | None:
        """Return the span with `span_id`, or None."""
        return next((row.span for row in self.rows if row.span.id == span_id), None)


def build_waterfall(trace: Sequence[ActivityFrame], now: int) -> Waterfall:
    """Lay out the spans of `trace` on one time axis. Open spans end at `now`, in epoch milliseconds."""
    roots = sorted(build_span_tree(trace, now), key=lambda span: span.start)
    layout, origin, latest_end = [], roots[0].start, roots[0].start
    for root in roots:
        pause = root.start - latest_end if root.start - latest_end > LONG_PAUSE_MS else 0
        origin += pause
        for span, depth in root.walk():
            layout.append((span, depth, span.start - origin, pause if span is root else 0))
            latest_end = max(latest_end, span.end)
    total_ms = max(latest_end - origin, 1)
    axis_ms = get_axis_max(total_ms)
    return Waterfall(
        [_build_row(span, depth, offset / axis_ms, axis_ms, pause) for span, depth, offset, pause in layout], total_ms
    )


def _build_row(span: Span, depth: int, x: float, axis_ms: float, pause: int) -> WaterfallRow:
    width = min(max(span.ms / axis_ms, MIN_WIDTH_FRACTION), 1)
    x = max(min(x, 1 - width), 0)
    return WaterfallRow(
        span, range(min(depth, MAX_INDENT)), formatters.format_percent(x), formatters.format_percent(width), pause
    )
