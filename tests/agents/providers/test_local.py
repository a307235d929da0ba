"""These run the real starter model, and download it if this machine does not have it yet."""

import json
import subprocess
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest

from agents import providers
from agents.providers import get_provider
from agents.providers.base import ModelInput, ToolSpec
from agents.providers.conf import ProviderSettings
from agents.providers.local import weights
from conversation.entries import Entry
from tests.agents.providers.wire import build_result_entry, consume_stream

CAPITAL = ModelInput("Be brief.", [Entry("user", "What is the capital of France?")], max_tokens=12)


@pytest.fixture
def starter_file():
    return weights.fetch_weights("", ProviderSettings.load().model_cache)


@pytest.fixture
async def create_provider(settings, starter_file):
    def create_provider(name, **options):
        options["body"] = {"temperature": 0, **options.get("body", {})}
        settings.MATRIX = {"MODEL_OPTIONS": {name: {"context_tokens": 512, **options}}}
        return get_provider(name)

    yield create_provider
    await providers.close_providers()


async def test_the_starter_starts_on_demand_and_again_after_a_crash(create_provider):
    starter = create_provider("local")
    assert "Paris" in (await consume_stream(starter, CAPITAL)).text

    starter.process.child.kill()
    starter.process.child.wait()
    assert "Paris" in (await consume_stream(starter, CAPITAL)).text

    child = starter.process.child
    await providers.close_providers()
    assert child.poll() is not None


async def test_the_server_requires_its_key_caches_prompts_and_reports_overflow(create_provider):
    starter = create_provider("local", prices={"input": 1_000_000, "cache_read": 0})  # the cost counts uncached tokens
    first, second = [(await consume_stream(starter, CAPITAL)).reply.usage for _ in range(2)]
    assert first.cost == first.input_tokens
    assert second.cost <= 1

    assert (await consume_stream(starter, ModelInput("word " * 600, CAPITAL.entries))).error.code == "context_overflow"

    async with aiohttp.ClientSession() as http, http.post(f"{starter.endpoint.base_url}chat/completions") as response:
        assert response.status == 401


async def test_a_local_model_calls_a_tool(create_provider, starter_file):
    provider = create_provider(
        f"local:{starter_file}",
        chat_template=Path(__file__).with_name("tools.jinja"),
        body={"tool_choice": "required"},
    )
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [ToolSpec("weather", "Get a city's weather.", schema)]
    entries = [Entry("user", "What is the weather in Paris?")]

    entry = (await provider.complete(ModelInput("", entries, tools, max_tokens=80))).entry

    assert (entry.calls[0].name, json.loads(entry.calls[0].arguments)) == ("weather", {"city": "Paris"})
    entries += [entry, *(build_result_entry(call.id, "Sunny") for call in entry.calls)]
    assert (await consume_stream(provider, ModelInput("", entries, tools, max_tokens=4))).reply


def test_the_server_exits_when_its_parent_is_killed(starter_file):
    code = (
        "import sys, pathlib; from agents.providers.local.process import LlamaProcess;"
        "server = LlamaProcess(pathlib.Path(sys.argv[1]), key='key', context_tokens=256, chat_template='');"
        "print(server.child.pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, starter_file], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until_exited(child)


def wait_until_exited(process):
    """Wait until `process` is gone or a zombie, since some containers do not reap orphans."""
    for _ in range(200):
        if psutil.wait_procs([process], timeout=0.1)[0] or process.status() == psutil.STATUS_ZOMBIE:
            return
    process.kill()
    pytest.fail("The server outlived its parent.")


async def test_an_invalid_gguf_file_is_named_in_the_error(tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    failure = (await consume_stream(get_provider(f"local:{tmp_path}/bad.gguf"), CAPITAL)).error
    assert "could not load bad.gguf" in failure.message
