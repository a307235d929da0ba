"""Reuse, closing and concurrency of a provider's HTTP connections."""

import asyncio
import resource
from contextlib import aclosing

from agents import providers
from agents.providers import get_provider
from agents.testing.model import Pause
from tests.agents.providers.wire import HELLO, STOP, consume_stream, encode_chunk

HI = [encode_chunk(content="Hi"), STOP]


async def test_a_connection_is_reused(stream_reply, server):
    for _ in range(3):
        await stream_reply(HI)
    assert len(server.peers) == 1


async def test_an_open_body_after_the_last_event_does_not_block_the_reply(stream_reply):
    assert (await stream_reply([*HI, Pause()])).reply.entry.content == "Hi"


async def test_closing_a_stream_closes_its_connection(server):
    pause = Pause()
    server.responses = [[encode_chunk(content="Hi"), pause]]
    async with aclosing(get_provider("openai:test").stream(HELLO)) as stream:
        await anext(stream)
        await pause.reached()
    await asyncio.wait_for(server.client_disconnected.hold(), 10)


async def test_cancelling_closes_the_connection_and_the_next_stream_works(stream_reply, server):
    pause = Pause()
    task = asyncio.create_task(stream_reply([encode_chunk(content="Hi"), pause]))
    await pause.reached()
    task.cancel()
    await asyncio.wait_for(server.client_disconnected.hold(), 10)
    assert task.cancelled()
    assert (await stream_reply(HI)).text == "Hi"


async def test_streams_do_not_queue_for_connections(server):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 4096), hard_limit))
    server.responses = [[encode_chunk(content="Hi"), Pause()]]
    streams = [get_provider("openai:test").stream(HELLO) for _ in range(1010)]
    await get_provider("openai:test").get_client()

    await asyncio.wait_for(asyncio.gather(*map(anext, streams)), 60)

    assert len(server.peers) == len(streams)
    await asyncio.gather(*(stream.aclose() for stream in streams))


def test_each_loop_has_a_client_that_closes_with_it(server):
    server.responses = [HI]
    provider = get_provider("openai:test")

    async def get_used_client():
        assert (await consume_stream(provider)).text == "Hi"
        return await provider.get_client()

    first, second = asyncio.run(get_used_client()), asyncio.run(get_used_client())
    assert first is not second
    assert first.is_closed() and second.is_closed()


async def test_a_closed_provider_opens_again(stream_reply):
    await stream_reply(HI)
    client = await get_provider("openai:test").get_client()
    await providers.close_providers()
    assert client.is_closed()
    assert (await stream_reply(HI)).text == "Hi"
