"""Hands spans to OpenTelemetry under Matrix's own ids, so a trace is whole across turns and processes."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cache
from threading import Lock

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from agents.core.process_exit import register_exit_callback
from agents.runtime.telemetry.conf import TelemetrySettings
from agents.runtime.telemetry.spans import TelemetrySpan

NANOSECONDS_PER_MILLISECOND = 1_000_000

_lock = Lock()


class PresetIdGenerator(RandomIdGenerator):
    """Returns the ids assigned to it instead of random ones."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        """Return the preset `trace_id`."""
        return self.trace_id

    def generate_span_id(self) -> int:
        """Return the preset `span_id`, or a random id if it is 0."""
        return self.span_id or super().generate_span_id()


@cache
def _get_private_provider() -> TracerProvider:
    """Return a provider with an OTLP exporter, leaving the global provider for the project to set."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    service_name = Resource.create().attributes["service.name"]
    service = {"service.name": "matrix"} if str(service_name).startswith("unknown_service") else {}
    provider = TracerProvider(resource=Resource.create(service), shutdown_on_exit=False)
    register_exit_callback(provider.shutdown)
    if os.environ.get("OTEL_TRACES_EXPORTER") != "none":
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def emit_spans(trace_id: str, spans: Iterable[TelemetrySpan]) -> None:
    """Record `spans` under `trace_id`, if the trace is sampled."""
    with _lock:
        provider = trace.get_tracer_provider()
        if not isinstance(provider, TracerProvider) and TelemetrySettings.load().exports:
            provider = _get_private_provider()
        tracer = provider.get_tracer("django-matrix-agents")
        if not isinstance(tracer, Tracer):  # the project has set up no SDK, or has disabled it
            return
        tracer.id_generator = ids = PresetIdGenerator()
        ids.trace_id = _parse_trace_id(trace_id)
        # Sampling goes by the trace's id, so all its turns agree.
        if tracer.sampler.should_sample(Context(), ids.trace_id, "invoke_agent").decision is Decision.RECORD_AND_SAMPLE:
            for span in spans:
                ids.span_id = int(span.span_id or "0", 16)
                _record_span(tracer, ids.trace_id, span)


def _parse_trace_id(trace_id: str) -> int:
    """Return `trace_id` as a 128-bit integer, hashing it unless it is a W3C id: callers may send any text."""
    is_w3c = re.fullmatch("[0-9a-f]{32}", trace_id) and int(trace_id, 16)
    return int(trace_id if is_w3c else hashlib.sha256(trace_id.encode()).hexdigest()[:32], 16)


def _record_span(tracer: trace.Tracer, trace_id: int, span: TelemetrySpan) -> None:
    context = Context()
    if span.parent_span_id:
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        parent = trace.SpanContext(trace_id, int(span.parent_span_id, 16), is_remote=False, trace_flags=sampled)
        context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
    recorded = tracer.start_span(
        f"{span.operation} {span.subject}",
        context,
        trace.SpanKind.CLIENT if span.operation == "chat" else trace.SpanKind.INTERNAL,
        span.attributes,
        start_time=span.started_at * NANOSECONDS_PER_MILLISECOND,
    )
    if span.error_code:  # not its message, which may quote the conversation
        recorded.set_attribute("error.type", span.error_code)
        recorded.set_status(trace.StatusCode.ERROR)
    recorded.end(span.ended_at * NANOSECONDS_PER_MILLISECOND)
