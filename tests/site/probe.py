"""Site settings whose ASGI application reports what the server hands to it."""

import asyncio
import hashlib
import json

from matrix_site.settings import *  # noqa: F403

ASGI_APPLICATION = "tests.site.probe.application"

events = []


async def application(scope, receive, send):
    if scope["path"] == "/large":
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": bytes(int(scope["query_string"]))})
        return
    if scope["type"] == "http":
        await describe_body(receive, send)
        return
    await receive()
    await send({"type": "websocket.accept"})
    await {"/echo": echo, "/flood": flood}[scope["path"]](scope, receive, send)


async def describe_body(receive, send):
    digest, more = hashlib.sha256(), True
    while more:
        message = await receive()
        digest.update(message["body"])
        more = message["more_body"]
    loop = type(asyncio.get_running_loop()).__module__
    answer = {"sha256": digest.hexdigest(), "loop": loop, "events": events}
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": json.dumps(answer).encode()})


async def echo(scope, receive, send):
    """Reads nothing until a wait given in the query has passed."""
    await asyncio.sleep(float(scope["query_string"] or 0))
    while text := (await receive()).get("text"):
        await send({"type": "websocket.send", "text": text})


async def flood(scope, receive, send):
    backlog = scope["extensions"]["matrix.backlog"]
    for _ in range(500):
        await send({"type": "websocket.send", "text": "x" * 100_000})
        await asyncio.sleep(0.001)
        if backlog["pending"]() > 1_000_000:
            backlog["abort"]()
            events.append((await receive())["type"])
            return
