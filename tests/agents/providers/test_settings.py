"""Model names, options, keys and catalog defaults."""

import socket

import genai_prices
import pytest
from pydantic import ValidationError

from agents.providers import get_provider, prepare_providers
from agents.providers.errors import Misconfigured
from agents.providers.pricing import TokenCounts, calculate_usage
from conversation.entries import Usage
from tests.agents.providers.wire import KEY, STOP, WireServer, consume_stream


def test_a_host_project_must_name_its_model_and_a_key_names_none(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    with pytest.raises(Misconfigured, match="Set MATRIX_MODEL"):
        get_provider()


def test_the_standalone_site_has_the_starter_but_does_not_start_it(settings):
    settings.MATRIX = {"STANDALONE": True}
    starter = get_provider()
    assert (starter.name, starter.is_starter, starter.uses_tools) == ("local", True, False)
    assert starter.process is None
    assert get_provider("local") is starter
    assert get_provider("local:other.gguf").uses_tools


@pytest.mark.parametrize("name", ["gpt-4o", "openai", "openai:", "local:", "ollama:qwen3"])
def test_a_bad_name_lists_the_choices(name):
    with pytest.raises(Misconfigured, match="openai:<name>"):
        get_provider(name)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("openai:gpt", "OPENAI_API_KEY"),
        ("anthropic:claude", "ANTHROPIC_API_KEY"),
        ("local:/no/such.gguf", "neither a file"),
    ],
)
def test_prepare_reports_what_is_missing(settings, model, advice):
    settings.MATRIX = {"MODEL": model}
    with pytest.raises(Misconfigured, match=advice):
        prepare_providers()


async def test_a_self_hosted_server_needs_no_key(stream_reply, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (await stream_reply([STOP])).reply


def test_ollama_is_assumed_to_have_its_small_window(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:11434/v1")
    provider = get_provider("openai:qwen3:8b")
    assert (provider.model, provider.context_tokens, provider.output_tokens) == ("qwen3:8b", 4096, 1024)


def test_the_window_setting_is_for_the_default_model_only(settings):
    settings.MATRIX = {"MODEL": "openai:big", "CONTEXT_TOKENS": 1_000_000}
    assert get_provider().context_tokens == 1_000_000
    assert get_provider("anthropic:claude").context_tokens == 200_000


def test_an_estimate_can_be_priced(settings):
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:gpt": {"prices": {"input": 2, "output": 10}}}}
    assert calculate_usage(get_provider("openai:gpt").prices, TokenCounts(1_000_000, 500_000)) == Usage(
        1_000_000, 500_000, 7
    )


async def test_options_come_from_the_environment(stream_reply, server, monkeypatch):
    options = '{"openai:Test": {"output_tokens": 99, "tools": false, "body": {"temperature": 0}}}'
    monkeypatch.setenv("MATRIX_MODEL_OPTIONS", options)
    await stream_reply([STOP], model="openai:Test")
    assert (server.bodies[0]["max_tokens"], server.bodies[0]["temperature"]) == (99, 0)
    assert not get_provider("openai:Test").uses_tools


@pytest.mark.parametrize(
    ("name", "options", "path"),
    [
        ("openai:gpt-6.3-astra", {}, "/responses"),
        ("openai:openai/o4-mini", {}, "/responses"),
        ("openai:gpt-oss-120b", {}, "/chat/completions"),
        ("openai:gpt-5-search-api", {}, "/chat/completions"),
        ("openai:gpt-6-sol", {"api": "chat"}, "/chat/completions"),
        ("openai:gpt-4.1", {"body": {"seed": 1}}, "/chat/completions"),
        ("openai:muse-spark", {"api": "responses"}, "/responses"),
    ],
)
def test_the_protocol_follows_the_model_and_its_options(server, settings, name, options, path):
    settings.MATRIX = {"MODEL_OPTIONS": {name: options}}
    assert get_provider(name).protocol.path == path


@pytest.mark.parametrize("name", ["openai:other", "anthropic:other"])
@pytest.mark.parametrize(("options", "expected"), [({}, "no-key-needed"), ({"api_key_env": "OTHER_KEY"}, "other-key")])
async def test_another_server_never_gets_the_sdks_key_or_headers(
    server, settings, monkeypatch, name, options, expected
):
    monkeypatch.setenv("OTHER_KEY", "other-key")
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, f"X-Gateway-Key: {KEY}")
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    with WireServer() as other:
        other.responses = [[STOP]]
        settings.MATRIX = {"MODEL_OPTIONS": {name: {"base_url": other.url, **options}}}
        await consume_stream(get_provider(name))
    assert other.requests[0].headers["Authorization"] == f"Bearer {expected}"
    assert KEY not in str(other.requests[0].raw_headers)


def test_a_fallback_without_its_key_is_named_at_start_up(server, settings):
    options = {"openai:a": {"fallbacks": ["openai:b"]}, "openai:b": {"api_key_env": "MISSING_KEY"}}
    settings.MATRIX = {"MODEL": "openai:a", "MODEL_OPTIONS": options}
    with pytest.raises(Misconfigured, match="openai:b needs MISSING_KEY"):
        prepare_providers()


def test_a_key_in_place_of_its_variables_name_is_refused_unquoted(settings):
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:a": {"api_key_env": "sk-secret"}}}
    with pytest.raises(ValidationError, match="not the key itself") as caught:
        get_provider("openai:a")
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "base_url", "vendor_id"),
    [
        ("openai:gpt-6.3-astra", None, "openai"),
        ("openai:gpt-6.3-astra", "http://127.0.0.1:4000/v1", "openai"),
        ("anthropic:claude-sonnet-5-6", None, "anthropic"),
        ("openai:deepseek-chat", "https://api.deepseek.com", "deepseek"),
    ],
)
def test_prices_and_windows_come_from_the_catalog_without_a_connection(
    settings, monkeypatch, name, base_url, vendor_id
):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection was opened."))
    settings.MATRIX = {"MODEL_OPTIONS": {name: {"base_url": base_url}}}
    provider = get_provider(name)
    counts = genai_prices.Usage(input_tokens=1000, output_tokens=100, cache_read_tokens=600, cache_write_tokens=300)
    expected = genai_prices.calc_price(counts, provider.model, provider_id=vendor_id)
    assert provider.prices.calculate_cost(TokenCounts(100, 100, 600, 300)) == float(expected.total_price) > 0
    assert provider.context_tokens == expected.model.context_window


@pytest.mark.parametrize("name", ["openai:deepseek-r1", "openai:gpt-oss-120b", "openai:mistral-small-latest"])
def test_a_self_hosted_model_is_free(server, name):
    assert get_provider(name).prices.calculate_cost(TokenCounts(1000, 1000)) == 0


def test_the_operators_options_override_the_catalog(settings):
    options = {"prices": {"input": 0}, "context_tokens": 50_000, "output_tokens": 100}
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:gpt-6.3-astra": options}}
    provider = get_provider("openai:gpt-6.3-astra")
    assert (provider.context_tokens, provider.output_tokens) == (50_000, 100)
    assert provider.prices.calculate_cost(TokenCounts(1000, 1000)) == 0


def test_a_gateways_key_is_not_sent_to_the_vendor(server, settings):
    settings.MATRIX = {"MODEL_OPTIONS": {"openai:gpt-6-sol": {"base_url": "https://api.openai.com/v1"}}}
    with pytest.raises(Misconfigured, match="api_key_env"):
        get_provider("openai:gpt-6-sol").prepare()
