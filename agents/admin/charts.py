"""Chart geometry for the SVG templates. Lengths are percentages, so a chart fits any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agents.admin.formatters import format_percent

BAR_WIDTH_FRACTION = 0.68  # of the column's width
X_LABEL_COUNT = 4


def get_axis_max(value: float) -> float:
    """Return an axis maximum of at least `value` whose halves and quarters are round numbers."""
    if value <= 0:
        return 0
    unit = 10.0 ** math.floor(math.log10(value))
    factors = (1, 1.2, 1.6, 2, 2.4, 3.2, 4, 6, 8, 10, 12) if unit != 1 else (2, 4, 6, 8, 10)  # keep counts whole
    return next(unit * factor for factor in factors if unit * factor >= value)


class Series(NamedTuple):
    """One value per column. `tone` is the CSS class, and None is a missing value."""

    name: str
    tone: str
    values: Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    """A stacked bar chart or a line chart, with one column per label."""

    title: str
    labels: Sequence[str]
    series: Sequence[Series]
    format_value: Callable[[float], str]
    stacked: bool = True  # bars; otherwise lines

    @property
    def axis_max(self) -> float:
        """Return the maximum of the y axis, which is 0 for an empty chart."""
        columns = zip(*(series.values for series in self.series), strict=True)
        return get_axis_max(max((sum if self.stacked else max)([value or 0 for value in column]) for column in columns))

    @property
    def y_labels(self) -> list[str]:
        """Return the labels for the top, middle and bottom of the y axis."""
        return [self.format_value(self.axis_max * fraction) for fraction in (1, 0.5, 0)]

    @property
    def x_labels(self) -> list[tuple[str, str]]:
        """Return the position and text of `X_LABEL_COUNT` evenly spaced labels."""
        column_count = len(self.labels)
        indexes = [int((step + 0.5) * column_count / X_LABEL_COUNT) for step in range(X_LABEL_COUNT)]
        return [(format_percent((index + 0.5) / column_count), self.labels[index]) for index in indexes]

    @property
    def bars(self) -> list[dict[str, str]]:
        """Return the SVG attributes of a rectangle for each non-zero value."""
        column_count, axis_max, shapes = len(self.labels), self.axis_max, []
        for index in range(column_count):
            x, stack_height = (index + (1 - BAR_WIDTH_FRACTION) / 2) / column_count, 0.0
            for series in self.series:
                if value := series.values[index]:
                    stack_height += value / axis_max
                    box = {
                        "x": x,
                        "y": 1 - stack_height,
                        "width": BAR_WIDTH_FRACTION / column_count,
                        "height": value / axis_max,
                    }
                    shapes.append(
                        {"tone": series.tone} | {name: format_percent(fraction) for name, fraction in box.items()}
                    )
        return shapes

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Return each series' tone and SVG path in a 100 by 100 box. A missing value breaks the line."""
        column_count, axis_max, paths = len(self.labels), self.axis_max, []
        for series in self.series:
            commands = []
            for index, value in enumerate(series.values):
                if value is not None:
                    is_connected = index and series.values[index - 1] is not None
                    point = f"{(index + 0.5) / column_count * 100:.2f} {100 - value / axis_max * 100:.2f}"
                    commands.append(
                        f"L{point}" if is_connected else f"M{point}m-.6 0h1.2h-.6"
                    )  # a dash marks a lone point
            paths.append((series.tone, "".join(commands)))
        return paths

    @property
    def columns(self) -> list[dict[str, object]]:
        """Return each column's position and formatted values, for tooltips and the screen reader table."""
        column_count = len(self.labels)
        return [
            {
                "x": format_percent(index / column_count),
                "width": format_percent(1 / column_count),
                "label": label,
                "values": [(series.name, self._format_optional(series.values[index])) for series in self.series],
            }
            for index, label in enumerate(self.labels)
        ]

    def _format_optional(self, value: float | None) -> str:
        return "none" if value is None else self.format_value(value)
