"""Spans as a collector receives them from a running server, and as a project's own provider does."""

import subprocess
import sys

import pytest
from aiohttp import web
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased

from agents.actors import Actor, op
from agents.runtime import lifecycle, telemetry
from agents.signals import turn_finished
from agents.testing.model import Call, Fail, Stop
from agents.testing.model_server import LoopbackServer, ModelServer
from conversation.entries import Usage
from tests.agents.server_fixtures import SHOP, create_user_client
from tests.agents.turns.conftest import isolated_registry, override_matrix_settings  # noqa: F401
from tests.support.fallbacks import install_fallback
from tests.support.server import Server

# ruff: noqa: F811


class Collector(LoopbackServer):
    """An OTLP endpoint that records request bodies."""

    def __init__(self):
        self.bodies = []

    async def handle(self, request):
        self.bodies.append(await request.read())
        return web.Response(content_type="application/x-protobuf")


def test_collector_receives_one_span_tree_with_the_trace_id_and_no_text():
    script = [
        Call("shop_orders__prompt", {"prompt": "SECRET task"}),
        Call("shop_orders__find", {"number": 7}),
        "SECRET finding",
        ["SECRET reply", Usage(11, 3)],
    ]
    with Collector() as collector, ModelServer(script) as model:
        with Server(model.environment | SHOP | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}) as server:
            user = create_user_client(server)
            response = user.prompt("SECRET prompt")
            assert server.stop() == 0  # shutdown flushes the buffered spans
        assert not any(secret in body for body in collector.bodies for secret in (b"SECRET", user.name.encode()))
    resource_spans = [
        resource for body in collector.bodies for resource in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    spans = [span for resource in resource_spans for scope in resource.scope_spans for span in scope.spans]

    def build_tree(parent_span_id):
        children = sorted((span for span in spans if span.parent_span_id == parent_span_id), key=lambda span: span.name)
        return [(span.name, *build_tree(span.span_id)) for span in children]

    chat = ("chat scripted",)
    subagent_tree = ("invoke_agent shop.orders", chat, chat, ("execute_tool shop.orders find",))
    assert build_tree(b"") == [
        ("invoke_agent assistant", chat, chat, ("execute_tool shop.orders $prompt", subagent_tree))
    ]
    assert {span.trace_id.hex() for span in spans} == {response["traceId"]}
    assert ("service.name", "matrix") in [
        (attribute.key, attribute.value.string_value) for attribute in resource_spans[0].resource.attributes
    ]


@pytest.fixture
def collect_spans(matrix, override_matrix_settings, monkeypatch):
    """Yield a function that runs one scripted turn with telemetry enabled and returns its spans."""

    class Counter(Actor):
        mount = "counter"

        @op
        def halve(self, ctx, number: int) -> float:
            return 1 / number

    async def run_turn(script, *, provider=None, text=False, **fields):
        exporter, provider = InMemorySpanExporter(), provider or TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
        override_matrix_settings(TELEMETRY=True, TELEMETRY_TEXT=text)
        telemetry.connect_signals()
        matrix.model.follow(script)
        await matrix.prompt("counter", "Count", **fields)
        await lifecycle.get_runtime().runner.work.wait_until_idle()
        return exporter.get_finished_spans()

    yield run_turn
    turn_finished.disconnect(telemetry._export_spans)


async def test_project_provider_receives_genai_attributes_and_text_if_enabled(collect_spans):
    script = [Call("counter__halve", {"number": 2}), ["Half.", Usage(11, 3)]]
    turn, _, chat, tool = await collect_spans(script, text=True, session_id="mine", trace_id="any text")
    assert chat.kind == trace.SpanKind.CLIENT
    assert turn.start_time <= chat.start_time <= chat.end_time <= turn.end_time
    expected = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 11, "gen_ai.conversation.id": "mine"}
    assert expected.items() <= dict(chat.attributes).items()
    assert "Count" in turn.attributes["gen_ai.input.messages"] and "Half." in chat.attributes["gen_ai.output.messages"]
    assert tool.attributes["gen_ai.tool.call.result"] == "0.5"


async def test_failed_spans_have_their_error_code(collect_spans):
    spans = await collect_spans([Call("counter__halve", {"number": 0}), ["Half", Stop(None)]])
    assert [(span.name, span.attributes.get("error.type"), span.status.is_ok) for span in spans] == [
        ("invoke_agent counter", "model_interrupted", False),
        ("chat scripted", None, True),
        ("chat scripted", "model_interrupted", False),
        ("execute_tool counter halve", "op_failed", False),
    ]


async def test_cached_tokens_use_the_genai_attribute(collect_spans):
    turn, uncached, cached, _ = await collect_spans(
        [Call("counter__halve", {"number": 2}), ["Half.", Usage(11, 3, cached_tokens=8)]]
    )
    counts = [span.attributes.get("gen_ai.usage.cache_read.input_tokens") for span in (turn, uncached, cached)]
    assert counts == [8, None, 8]


@pytest.mark.parametrize(("reply", "error_code"), [("OK.", None), (Fail(), "model_unavailable")])
async def test_each_model_of_a_fallback_chain_has_its_own_span(collect_spans, matrix, monkeypatch, reply, error_code):
    install_fallback(monkeypatch, matrix.model, [reply])
    turn, primary, backup = await collect_spans([Fail()])
    assert (primary.name, primary.attributes["error.type"]) == ("chat scripted", "model_unavailable")
    assert (backup.name, backup.attributes.get("error.type")) == ("chat backup", error_code)
    assert backup.start_time >= primary.end_time
    assert turn.attributes["gen_ai.request.model"] == "backup"


async def test_unsampled_trace_records_no_span(collect_spans):
    assert not await collect_spans(["OK."], provider=TracerProvider(ParentBased(ALWAYS_OFF)))


def test_telemetry_is_disabled_by_default():
    code = "import django, sys; django.setup(); from agents.signals import turn_finished as signal;"
    code += "assert not signal.has_listeners() and 'opentelemetry.sdk' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
