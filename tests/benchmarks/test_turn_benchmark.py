"""Tests of the benchmark's reply verification, target checks, capacity search and chart."""

from xml.etree import ElementTree

import aiohttp
import pytest

from benchmarks import chart, servers
from benchmarks.channels import ChatCompletionsChannel
from benchmarks.comparison import find_max_streams
from benchmarks.load import Conversation, UnexpectedReplyError
from benchmarks.metrics import METRICS, format_table
from benchmarks.script import SYSTEM_PROMPT
from benchmarks.sizes import FULL


@pytest.fixture
async def conversation():
    """Connect directly to the mock model, so that the channel's message list acts as a server's history."""
    with servers.run_model() as env:
        async with aiohttp.ClientSession() as http:
            channel = ChatCompletionsChannel(http, env["OPENAI_BASE_URL"].removesuffix("/v1"), target=SYSTEM_PROMPT)
            yield Conversation(channel)


async def test_missing_history_raises_unexpected_reply(conversation):
    await conversation.extend_history(6)
    del conversation.channel.messages[:2]
    with pytest.raises(UnexpectedReplyError, match="Only 2 of 3"):
        await conversation.run_turn()


async def test_truncated_text_raises_unexpected_reply(conversation, monkeypatch):
    send_prompt = conversation.channel.send_prompt

    async def send_truncated(session_id, prompt):
        for text in [text async for text in send_prompt(session_id, prompt)][:-1]:
            yield text

    monkeypatch.setattr(conversation.channel, "send_prompt", send_truncated)
    with pytest.raises(UnexpectedReplyError):
        await conversation.run_turn()


@pytest.mark.parametrize(
    ("key", "results", "expected"),
    [
        ("turns", {"turns": {"Matrix": 100, "a": 10, "b": 20}}, True),
        ("turns", {"turns": {"Matrix": 100, "a": 10, "b": 21}}, False),
        ("turns", {"turns": {"Matrix": 100}}, None),
        ("first_long", {"first_long": {"Matrix": 10, "a": 90, "b": 29}}, False),
        ("remembering", {"remembering": {"Matrix": 40}, "turns": {"Matrix": 100, "a": 20}}, True),
        ("idle", {"idle": {"Matrix": 161, "a": 500}}, False),
        ("sse", {"sse": {"Matrix": 6}, "websocket": {"Matrix": 4}}, True),
        ("sse", {"sse": {"Matrix": 7}, "websocket": {"Matrix": 4}}, False),
    ],
)
def test_target_is_checked_against_best_peer_or_limit(key, results, expected):
    assert METRICS[key].check_target(key, results).met is expected
    assert ("MISSED" in format_table(results, ["Matrix"])) == (expected is False)


@pytest.mark.parametrize("capacity", [50, 120, 700])
@pytest.mark.parametrize("estimate_ratio", [0.4, 1, 2.5])
async def test_max_streams_is_at_most_capacity_and_within_15_percent(capacity, estimate_ratio):
    async def can_sustain(stream_count):
        return stream_count <= capacity

    assert 0.85 * capacity <= await find_max_streams(can_sustain, capacity * estimate_ratio, FULL) <= capacity


def test_bar_widths_are_proportional_to_values():
    svg = ElementTree.fromstring(chart.render_svg({"turns": {"Matrix": 100, "Peer": 20}}, "A & B"))
    matrix_width, peer_width = (float(bar.get("width")) for bar in svg.findall(".//{*}rect"))
    assert matrix_width == 5 * peer_width
