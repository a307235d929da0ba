import io
import json
import re
from dataclasses import dataclass

import pytest
from django.core.management import CommandError, call_command

from agents.management.model_check import turn_checks
from agents.management.model_check.runner import CHECKS
from agents.providers.remote import RemoteProvider
from agents.testing.model import Call, Fail, Pause, ScriptedModel, Stop, Think
from agents.testing.model_server import ModelServer
from conversation.entries import Usage
from tests.support.server import run_matrix
from tests.support.waiting import find_free_port

CHAT, RESPONSES, MESSAGES = "openai:deepseek-reasoner", "openai:gpt-6.3-astra", "anthropic:claude-sonnet-5-6"
PATHS = {CHAT: "/v1/chat/completions", RESPONSES: "/v1/responses", MESSAGES: "/v1/messages"}
STAGES_BY_PHRASE = {
    "Count from": "streaming",
    "tracking code of": "tool",
    "Think carefully": "thinking",
    "Thank you": "second_turn",
    "Say OK": "caching",
    "Porto": "extraction",
    "Earlier summary": "summary",
}

with_each_protocol = pytest.mark.parametrize("model_name", PATHS)


def encode_facts(*facts):
    return json.dumps({"facts": [{"message": number, "fact": fact} for number, fact in facts]})


def build_script(first_delta, overrides):
    """Return a script that passes every check, except at the stages in `overrides`."""

    def build_reply(model_input):
        prompt = next(entry.content for entry in reversed(model_input.entries) if entry.role == "user")
        stage = next(stage for phrase, stage in STAGES_BY_PHRASE.items() if phrase in prompt)
        last_entry = model_input.entries[-1]
        lookup = Call("find_order", {"number": turn_checks.ORDER_NUMBER}) if model_input.tools else "4172"
        replies = {
            "streaming": ["1,", first_delta, " 2"],
            "tool": lookup,
            "tool_result": f"Found {last_entry.content}",
            "thinking": [Think("Hm."), lookup],
            "thinking_result": "Found it.",
            "second_turn": "4172",
            "caching": "OK.",
            "extraction": encode_facts((1, "The user lives in Porto."), (3, "The user's dog is called Biscuit.")),
            "summary": "Ingrid gets a replacement for order 815 in Bergen.",
        }
        reply = (replies | overrides)[f"{stage}_result" if last_entry.role == "tool" else stage]
        return reply(model_input) if callable(reply) else reply

    return build_reply


@dataclass
class CommandRun:
    output: str
    error: CommandError | None

    @property
    def statuses(self):
        return dict(re.findall(r"^(\w[\w ]*?) +(pass|fail|skip) ", self.output, re.MULTILINE))

    def list_checks(self, status):
        return [name for name, actual in self.statuses.items() if actual == status]


def run_command(*arguments):
    output = io.StringIO()
    try:
        call_command("check_model", *arguments, stdout=output)
    except CommandError as error:
        return CommandRun(output.getvalue(), error)
    return CommandRun(output.getvalue(), None)


@pytest.fixture
def model_server(monkeypatch):
    with ModelServer(model="not-a-model") as server:
        for name, value in (server.environment | {"COLUMNS": "400"}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def check_model(model_server, monkeypatch, settings):
    first_delta, stream = Pause(), RemoteProvider.stream

    async def stream_and_release(provider, model_input):
        """Release the server once a delta has arrived, so that two deltas cannot share a network read."""
        async for event in stream(provider, model_input):
            first_delta.release()
            yield event

    def run_check(model_name, *arguments, options=None, **overrides):
        settings.MATRIX = {"MODEL_OPTIONS": {model_name: options or {}}}
        model_server.follow(build_script(first_delta, overrides))
        return run_command(model_name, *arguments)

    monkeypatch.setattr(RemoteProvider, "stream", stream_and_release)
    return run_check


@with_each_protocol
def test_every_check_passes(check_model, model_server, model_name):
    run = check_model(model_name)
    assert run.list_checks("pass") == [check.name for check in CHECKS], run.output
    assert (run.error, model_server.refusals, set(model_server.paths)) == (None, [], {PATHS[model_name]})
    assert re.search(rf"Spent on {len(model_server.paths)} replies: .* \$0\.\d*[1-9]", run.output)
    per_turn_sections = [re.findall(r"date and time: [^(]+", json.dumps(body)) for body in model_server.bodies]
    first_caching_turn, second_caching_turn = per_turn_sections[-4:-2]
    assert first_caching_turn != second_caching_turn


@with_each_protocol
@pytest.mark.parametrize(
    ("overrides", "expected_observations"),
    [
        (
            {
                "streaming": "Buffered",
                "tool": "No idea.",
                "second_turn": Fail("Bad history", 400),
                "caching": ["OK.", Usage(8000, 1, cached_tokens=800)],
                "extraction": "Nice dog!",
                "summary": "Ingrid has a desk.",
            },
            ["one delta", "called no tool", "Bad history", "read 10%", "no readable facts", "lacks 815, Bergen"],
        ),
        (
            {
                "streaming": [Think("Hm."), Stop("length")],
                "tool": Call("find_order", {"number": 1}),
                "thinking_result": Call("find_order"),
                "caching": Fail("prompt is too long", 400),
                "extraction": encode_facts((1, "The user lives in Porto."), (2, "The dog is called Biscuit.")),
                "summary": ["Ingrid 815 Bergen", Stop("length")],
            },
            ["output limit", "Expected find_order", "still called", "window", "none has Biscuit", "output limit"],
        ),
    ],
)
def test_each_failure_has_an_observation_and_a_fix(check_model, model_name, overrides, expected_observations):
    run = check_model(model_name, **overrides)
    assert run.list_checks("fail") == ["streaming", "tool round", "thinking", "caching", "extraction", "summary"]
    observations = re.findall(r" fail +(.*)\n +Fix: \w", run.output)
    for observation, expected in zip(observations, expected_observations, strict=True):
        assert expected in observation
    assert (run.error.returncode, str(run.error)) == (1, f"{model_name} failed 6 of 8 checks.")


@pytest.mark.parametrize(
    ("model_name", "options"), [("openai:test", {}), ("openai:test", {"api": "responses"}), ("anthropic:test", {})]
)
def test_missing_usage_and_prices_fail(check_model, model_name, options):
    run = check_model(model_name, options=options)
    assert (run.list_checks("fail"), run.list_checks("skip")) == (["usage", "prices"], ["caching"])


def test_pydantic_ai_model_is_described_and_checked(check_model, model_server):
    run = check_model(f"pydantic-ai:{MESSAGES}", options={"base_url": model_server.url}, streaming="Buffered")
    assert run.list_checks("pass") == [check.name for check in CHECKS[1:]], run.output
    assert re.search(r"Protocol +selected by pydantic-ai\nHost +127.0.0.1:\d+\n", run.output)


def test_zero_prices_are_known_prices(check_model):
    assert check_model("openai:test", options={"prices": {}}).statuses["prices"] == "pass"


def test_ignored_tool_result_fails(check_model):
    assert check_model(CHAT, tool_result="It is ZX1.").list_checks("fail") == ["tool round"]


@with_each_protocol
def test_refused_reasoning_fails_although_the_retry_succeeds(check_model, model_name):
    replies = iter([Fail("Invalid signature in reasoning", 400), "Found it."])
    run = check_model(model_name, thinking_result=lambda _: next(replies))
    assert run.list_checks("fail") == ["thinking"]
    assert "refused the replayed reasoning" in run.output


def test_checks_that_do_not_apply_are_skipped(check_model):
    run = check_model(CHAT, options={"tools": False}, thinking="4172")
    assert (run.list_checks("skip"), run.error) == (["tool round", "thinking"], None)


def test_starter_skips_the_background_checks():
    with ScriptedModel(lambda _: "One two", is_starter=True, is_local=True, uses_tools=False).installed():
        assert {"prices", "extraction", "summary"} <= set(run_command().list_checks("skip"))


def test_small_window_is_not_exceeded(check_model, model_server):
    check_model(CHAT, options={"context_tokens": 4096})
    assert max(sum(entry.tokens for entry in model_input.entries) for model_input in model_server.inputs) < 3072


@with_each_protocol
def test_bad_key_stops_after_one_request(check_model, model_server, model_name):
    run = check_model(model_name, streaming=Fail("Wrong key scripted-key", 401))
    assert (run.statuses, len(model_server.bodies)) == ({}, 1)
    assert "Check the API key" in str(run.error)


def test_unreachable_model_stops_without_trying_its_fallback(check_model, model_server):
    host = f"127.0.0.1:{find_free_port()}"
    run = check_model(CHAT, options={"base_url": f"http://{host}/secret-path", "fallbacks": [MESSAGES]})
    assert "cannot be reached" in str(run.error)
    assert (run.statuses, model_server.bodies) == ({}, [])
    assert f"{host}\n" in run.output
    assert f"{MESSAGES} (not checked" in run.output


def test_timeout_fails_only_its_check():
    with ScriptedModel(lambda model_input: Pause() if model_input.tools else "OK.").installed():
        run = run_command("--timeout", "0.5")
    assert "The tool round check did not finish in 0.5 seconds" in run.output
    assert len(run.statuses) == len(CHECKS)


def test_control_characters_do_not_reach_the_terminal(check_model):
    assert "\ufffd[2J" in check_model(CHAT, tool="\x1b[2J").output
    assert "\ufffd[2J" in str(check_model(CHAT, streaming=Fail("\x1b[2J", 404)).error)


def test_command_starts_no_database(model_server, tmp_path):
    model_server.follow(build_script("", {"summary": "Nothing."}))
    process = run_matrix("check_model", MESSAGES, env=model_server.environment | {"MATRIX_HOME": tmp_path}, check=False)
    statuses = CommandRun(process.stdout, None).statuses
    assert (process.returncode, statuses["tool round"], statuses["summary"]) == (1, "pass", "fail")
    assert [path.name for path in tmp_path.iterdir()] == ["secret-key"]
