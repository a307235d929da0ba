"""Renders the README's chart: one bar panel per headline metric, on a scale that starts at zero."""

from html import escape

from benchmarks.metrics import METRICS, Results, format_value
from benchmarks.servers import MATRIX

PANEL_METRICS = ["turns", "paced", "first_short", "first_long", "idle", "stored"]
COLUMN_COUNT, PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, LINE_HEIGHT, MARGIN = 2, 420, 90, 250, 24, 20
STYLE = """
svg { background: #fff; font: 13px system-ui, sans-serif }
text { fill: #1f2328 } .note { fill: #59636e } .title, text.matrix { font-weight: 600 }
rect { fill: #afb8c1 } rect.matrix { fill: #1a7f37 }
@media (prefers-color-scheme: dark) {
  svg { background: #0d1117 } text { fill: #f0f6fc } .note { fill: #9198a1 }
  rect { fill: #59636e } rect.matrix { fill: #3fb950 }
}
"""


def render_svg(results: Results, caption: str) -> str:
    """Return the chart of `results` as an SVG document."""
    keys = [key for key in PANEL_METRICS if key in results]
    panel_height = LINE_HEIGHT * (max(len(results[key]) for key in keys) + 2)
    width, height = (
        MARGIN + COLUMN_COUNT * PANEL_WIDTH,
        2 * MARGIN + panel_height * -(-len(keys) // COLUMN_COUNT) + LINE_HEIGHT // 2,
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        f"<title>Matrix beside its peers</title><style>{STYLE}</style>",
    ]
    for index, key in enumerate(keys):
        x, y = MARGIN + index % COLUMN_COUNT * PANEL_WIDTH, MARGIN + index // COLUMN_COUNT * panel_height
        parts += [f'<g transform="translate({x} {y})">', *_render_panel(key, results[key]), "</g>"]
    parts += [f'<text class="note" x="{MARGIN}" y="{height - MARGIN}">{escape(caption)}</text>', "</svg>\n"]
    return "\n".join(parts)


def _render_panel(key: str, values: dict[str, float]) -> list[str]:
    metric = METRICS[key]
    direction = "higher" if metric.higher_is_better else "lower"
    title = f'<tspan class="title">{metric.label}</tspan><tspan class="note"> ({direction} is better)</tspan>'
    parts = [f'<text y="12">{title}</text>']
    for index, (name, value) in enumerate(values.items(), 1):
        top, width = index * LINE_HEIGHT, BAR_WIDTH * value / (max(values.values()) or 1)
        css_class = "matrix" if name == MATRIX else "peer"
        parts += [
            f'<text class="{css_class}" y="{top + 13}">{name}</text>',
            f'<rect class="{css_class}" x="{NAME_WIDTH}" y="{top}" width="{width:.1f}" height="17" rx="2"/>',
            f'<text class="{css_class}" x="{NAME_WIDTH + width + 6:.1f}" y="{top + 13}">{format_value(value)}</text>',
        ]
    return parts
