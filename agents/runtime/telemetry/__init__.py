"""OpenTelemetry spans for finished turns. Until it is switched on, nothing is imported and nothing listens."""

from collections.abc import Sequence
from typing import Any

from agents.runtime.telemetry.conf import TelemetrySettings
from agents.signals import turn_finished
from conversation.frames import ActivityFrame


def connect_signals() -> None:
    """Export spans on `turn_finished`, if telemetry is enabled."""
    if TelemetrySettings.load().is_on:
        turn_finished.connect(_export_spans)


def _export_spans(frames: Sequence[ActivityFrame], **_: Any) -> None:
    from agents.runtime.telemetry.spans import build_spans
    from agents.runtime.telemetry.tracer import emit_spans

    emit_spans(frames[0].trace_id, build_spans(frames, with_text=TelemetrySettings.load().telemetry_text))
