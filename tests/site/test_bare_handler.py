"""Requests with a token, which pass no middleware and send no request signals. This module is their URLconf."""

import asyncio

import pytest
from django.db import connection, connections
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path

from matrix_site.handlers import BareHandler
from tests.support.waiting import wait_until

pytestmark = pytest.mark.urls(__name__)


async def stream_forever(request):
    async def generate_chunks():
        try:
            yield b"first"
            await asyncio.Event().wait()
        finally:
            request.scope["seen"].append("ended")

    return StreamingHttpResponse(generate_chunks())


def run_query(request):
    connection.ensure_connection()
    request.scope["seen"].append(connections["default"])
    if request.GET:
        raise LookupError
    return HttpResponse()


urlpatterns = [path("endless", stream_forever), path("querying", run_query)]


class AsgiRequest:
    def __init__(self, route, query=b""):
        self.seen, self.to_server, self.to_client = [], asyncio.Queue(), asyncio.Queue()
        scope = {"type": "http", "method": "GET", "path": route, "query_string": query, "seen": self.seen}
        self.to_server.put_nowait({"type": "http.request"})
        self.handled = asyncio.wait_for(BareHandler()(scope, self.to_server.get, self.to_client.put), 10)


async def test_a_client_that_leaves_mid_stream_ends_its_view():
    before, request = asyncio.all_tasks(), AsgiRequest("/endless")
    handling = asyncio.create_task(request.handled)
    assert (await request.to_client.get())["status"] == 200
    assert (await request.to_client.get())["body"] == b"first"
    request.to_server.put_nowait({"type": "http.disconnect"})
    await handling
    assert request.seen == ["ended"]
    assert asyncio.all_tasks() <= before


@pytest.mark.parametrize(("query", "status"), [(b"", 200), (b"fail=1", 500)])
async def test_a_sync_route_returns_its_connection(transactional_db, query, status):
    request = AsgiRequest("/querying", query)
    await request.handled
    assert (await request.to_client.get())["status"] == status
    [used] = request.seen
    wait_until(lambda: used.connection is None, seconds=10)  # its thread does that, and no answer waits for it
