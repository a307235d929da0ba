"""Formatters for lists and detail pages. `format_*` returns plain text; `render_*` returns escaped HTML."""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from conversation.models import Principal

MAX_PREVIEW_CHARACTERS = 160
_LABELS_BY_TONE = {
    "good": ("done", "ok", "approved", "completed", "current", "helpful"),
    "bad": ("error", "failed", "rejected", "refused", "forgotten", "unhelpful"),
    "warn": ("waiting", "pending", "needs approval", "superseded"),
    "live": ("running", "active", "shared"),
}
_TONE_BY_LABEL = {label: tone for tone, labels in _LABELS_BY_TONE.items() for label in labels}
_JSON_TOKEN = re.compile(r'(?P<key>"(?:[^"\\]|\\.)*")(?=:)|(?P<text>"(?:[^"\\]|\\.)*")|(?P<atom>[-\w.+]+)')


def render_badge(label: str, tone: str = "") -> SafeString:
    """Render `label` as a badge. `tone` is its CSS class, and defaults to the one for that label."""
    return format_html('<span class="mx-badge {}">{}</span>', tone or _TONE_BY_LABEL.get(label, ""), label)


def render_feedback(value: int) -> str:
    """Render a rating as a badge, or nothing for 0."""
    return render_badge("helpful" if value > 0 else "unhelpful") if value else ""


def render_code(text: object) -> str:
    """Render `text` in a `<code>` element, or nothing if it is empty."""
    return format_html("<code>{}</code>", text) if text else ""


def render_link(url: str, label: object, css_class: str = "") -> SafeString:
    """Render a link, or a `<span>` if `url` is empty."""
    if not url:
        return format_html('<span class="{}">{}</span>', css_class, label)
    return format_html('<a class="{}" href="{}">{}</a>', css_class, url, label)


def truncate_text(text: str) -> str:
    """Collapse whitespace and truncate to `MAX_PREVIEW_CHARACTERS`, with an ellipsis."""
    collapsed = " ".join(text[: 2 * MAX_PREVIEW_CHARACTERS].split())
    return collapsed[:MAX_PREVIEW_CHARACTERS] + "…" * (len(collapsed) > MAX_PREVIEW_CHARACTERS)


def format_principal(principal: Principal) -> str:
    """Return the username, followed by the tenant if there is one."""
    name = principal.user.get_username()
    return f"{name} ({principal.tenant})" if principal.tenant else name


def render_datetime(value: datetime | None) -> str:
    """Render a `<time>` element in the current time zone, omitting the current year."""
    if value is None:
        return ""
    local = timezone.localtime(value)
    text = format_date(local, "M j, H:i" if local.year == timezone.localtime().year else "M j Y, H:i")
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', local.isoformat(timespec="seconds"), text)


def get_elapsed_ms(started_at: datetime, ended_at: datetime | None) -> float | None:
    """Return the non-negative milliseconds between two times, or None without `ended_at`."""
    return max((ended_at - started_at).total_seconds() * 1000, 0) if ended_at else None


def format_duration(ms: float | None) -> str:
    """Format `ms` in the largest suitable unit, such as `1.5 s`."""
    if ms is None:
        return ""
    for unit, unit_size, threshold in (
        ("d", 86_400_000, 2),
        ("h", 3_600_000, 1.5),
        ("min", 60_000, 1.5),
        ("s", 1000, 1),
    ):
        if ms >= unit_size * threshold:
            return f"{_format_three_digits(ms / unit_size)} {unit}"
    return f"{ms:.0f} ms"


def format_number(value: float) -> str:
    """Format `value` as an integer with thousands separators."""
    return f"{value:,.0f}"


def format_compact(value: float) -> str:
    """Format `value` with three significant digits and a suffix, such as `12.3k`."""
    for suffix, unit_size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= unit_size:
            return _format_three_digits(value / unit_size) + suffix
    return _format_three_digits(value)


def _format_three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def format_cost(cost: float) -> str:
    """Format US dollars, with four decimals below $0.10."""
    if cost < 0:
        return f"-{format_cost(-cost)}"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def render_json(value: Any) -> SafeString:
    """Render indented, highlighted JSON. A string is parsed if it is a JSON object or array, else shown as text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        return format_html('<div class="mx-text">{}</div>', value)
    text, parts, end = json.dumps(value, indent=2, ensure_ascii=False), [], 0
    for token in _JSON_TOKEN.finditer(text):
        parts += [escape(text[end : token.start()]), format_html('<i class="{}">{}</i>', token.lastgroup, token[0])]
        end = token.end()
    return format_html('<pre class="mx-data">{}{}</pre>', mark_safe("".join(parts)), text[end:])


def render_meter(fraction: float, label: str) -> SafeString:
    """Render a bar filled to `fraction`, clamped to 0..1, beside `label`."""
    return format_html(
        '<span class="mx-meter"><svg aria-hidden="true"><rect width="{}" height="100%"/></svg>{}</span>',
        format_percent(min(max(fraction, 0), 1)),
        label,
    )


def format_percent(fraction: float) -> str:
    """Format `fraction` as an SVG length. It is a string so that templates do not localize the decimal point."""
    return f"{fraction * 100:.3f}%"


def render_score(value: float) -> SafeString:
    """Render a score from 0 to 1 as a meter."""
    return render_meter(value, f"{value:.3f}")
