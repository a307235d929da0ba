"""Replay recorded model streams through the providers, and compare each reply with the recorded one."""

import argparse
import asyncio
import random
import sys
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from agents.providers.anthropic_provider import AnthropicProvider
from agents.providers.base import Delta, ModelInput, Provider, ProviderError, Reply, Retraction
from agents.providers.conf import ModelOptions, ProviderSettings
from agents.providers.openai_provider import OpenAIProvider
from agents.testing.model_server import LoopbackServer
from conversation.entries import Entry

MAX_CUT_COUNT = 40  # in one replay
WRITE_INTERVAL_SECONDS = 0.001  # lets the client read each chunk separately
MODEL_INPUT = ModelInput("", [Entry("user", "Replay the recording.")])


class Recording(msgspec.Struct, rename="camel"):
    protocol: Literal["completions", "messages", "responses"]  # the last segment of the request's path
    model: str
    body: str
    text: str
    tool_names: list[str]
    vendor: str = ""


class ReplayServer(LoopbackServer):
    """Answers every request with `chunks`, one write each."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Stream `chunks`, until the client disconnects."""
        chunks = self.chunks
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for chunk in chunks:
                await response.write(chunk)
                await asyncio.sleep(WRITE_INTERVAL_SECONDS)
        return response


def split_body(body: bytes, generator: random.Random) -> list[bytes]:
    """Split `body` at random byte offsets, which may fall inside a character or a line ending."""
    offsets = range(1, len(body))
    cuts = sorted(generator.sample(offsets, min(MAX_CUT_COUNT, len(offsets))))
    return [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]


def create_provider(recording: Recording, base_url: str) -> Provider:
    """Create the provider for the protocol and model of `recording`, with its requests going to `base_url`."""
    is_anthropic = recording.protocol == "messages"
    name = f"{'anthropic' if is_anthropic else 'openai'}:{recording.model}"
    options = ModelOptions(base_url=base_url, api="responses" if recording.protocol == "responses" else "chat")
    settings = ProviderSettings.model_construct(model_options={name: options})  # reads no MATRIX_ variable
    provider = (AnthropicProvider if is_anthropic else OpenAIProvider)(name, settings)
    provider.trusts_proxies = False
    return provider


async def compare_reply(provider: Provider, recording: Recording) -> str:
    """Stream one reply, and return how it differs from `recording`, or an empty string."""
    streamed_text, entry = "", Entry("assistant", "")
    try:
        async for event in provider.stream(MODEL_INPUT):
            match event:
                case Delta(thinking=False):
                    streamed_text += event.text
                case Retraction():
                    streamed_text = ""
                case Reply():
                    entry = event.entry
    except ProviderError as error:
        return f"{error.code}: {error.message!r}"
    comparisons = (
        ("text", recording.text, entry.content),
        ("streamed text", recording.text, streamed_text),
        ("tool names", recording.tool_names, [call.name for call in entry.calls]),
    )
    for label, expected, actual in comparisons:
        if actual != expected:
            return f"{label}: expected {expected!r}, got {actual!r}"
    return ""


async def replay_recording(server: ReplayServer, recording: Recording, seeds: list[str]) -> str:
    """Replay `recording` whole and split once per seed. Return the first mismatch, or an empty string."""
    body = recording.body.encode()
    variants = {"whole": [body]} | {f"split with seed {seed}": split_body(body, random.Random(seed)) for seed in seeds}
    provider = create_provider(recording, server.url)
    try:
        for label, chunks in variants.items():
            server.chunks = chunks
            if mismatch := await compare_reply(provider, recording):
                return f"{label}: {mismatch}"
    finally:
        await provider.close()
    return ""


async def replay_recordings(recordings: list[Recording], seed: int, split_count: int) -> Counter[str]:
    """Print each mismatch, and return the number of matching recordings by protocol."""
    match_counts: Counter[str] = Counter()
    with ReplayServer() as server:
        for index, recording in enumerate(recordings):
            seeds = [f"{seed}.{index}.{split_index}" for split_index in range(split_count)]
            if mismatch := await replay_recording(server, recording, seeds):
                print(f"Recording {index} ({recording.protocol}, {recording.vendor}, {recording.model}), {mismatch}")
            else:
                match_counts[recording.protocol] += 1
    return match_counts


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streams", description=__doc__)
    parser.add_argument("path", type=Path, help="a JSON list of {protocol, model, body, text, toolNames}")
    parser.add_argument("--seed", type=int, default=0, help="selects the offsets at which bodies are split")
    parser.add_argument("--splits", type=int, default=3, help="the number of split replays of each recording")
    arguments = parser.parse_args(argv)
    try:
        file_type = Annotated[list[Recording], msgspec.Meta(min_length=1)]
        recordings = msgspec.json.decode(arguments.path.read_bytes(), type=file_type)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"cannot read {arguments.path}: {error}")
    match_counts = asyncio.run(replay_recordings(recordings, arguments.seed, arguments.splits))
    for protocol, count in sorted(Counter(recording.protocol for recording in recordings).items()):
        print(f"{protocol}: {match_counts[protocol]} of {count} match")
    print(f"total: {match_counts.total()} of {len(recordings)} match")
    return int(match_counts.total() < len(recordings))


if __name__ == "__main__":
    sys.exit(main())
