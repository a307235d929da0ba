"""Client transports for prompting a server. Each streams a reply's text, and ends when the turn is stored."""

from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import msgspec

from agents.providers.sse import EventSplitter

decode_json = msgspec.json.decode


class ServerError(Exception):
    """The server responded with an error."""


class Channel:
    """One user's connection to one server."""

    def __init__(self, http: aiohttp.ClientSession, url: str, token: str = "", target: str = "") -> None:
        self.http, self.url, self.target = http, url, target
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def open(self) -> None:
        """Open the connection, if the transport has a persistent one."""

    async def close(self) -> None:
        """Close the connection, if the transport has a persistent one."""

    def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        """Send `prompt` to the session, and yield the reply's text chunks as they arrive."""
        raise NotImplementedError

    async def request_json(self, method: str, path: str, **options: Any) -> Any:
        """Send a request to the HTTP API, and return the decoded response."""
        async with self.http.request(method, f"{self.url}/api/v1{path}", headers=self.headers, **options) as response:
            await _raise_for_status(response)
            return decode_json(await response.read())

    async def stream_events(self, method: str, path: str, **options: Any) -> AsyncIterator[Any]:
        """Send a request, and yield each decoded server-sent event."""
        headers = {**self.headers, "Accept": "text/event-stream"}
        async with self.http.request(method, self.url + path, headers=headers, **options) as response:
            await _raise_for_status(response)
            splitter = EventSplitter()
            async for data in response.content.iter_any():
                for payload in splitter.feed(data):
                    if payload != b"[DONE]":
                        yield decode_json(payload)

    def build_prompt_body(self, session_id: str, prompt: str) -> dict[str, str]:
        """Return the JSON body of a prompt request."""
        return {"target": self.target, "sessionId": session_id, "prompt": prompt}


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        raise ServerError(f"{response.status} from {response.url.path}: {(await response.text())[:300]}")


def _get_token_text(frame: dict[str, Any]) -> str:
    if frame["phase"] in ("error", "cancelled"):
        raise ServerError(frame["data"].get("message", frame["phase"]))
    return frame["data"] if frame["phase"] == "token" else ""


class WebsocketChannel(Channel):
    async def open(self) -> None:
        self.socket = await self.http.ws_connect(f"{self.url}/ws/inbox", headers=self.headers)
        await self.socket.receive_str()

    async def close(self) -> None:
        await self.socket.close()

    async def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        await self.send_op(self.target, "$prompt", {"sessionId": session_id, "prompt": prompt})
        while (frame := await self.receive_frame())["phase"] != "done":
            if text := _get_token_text(frame):
                yield text

    async def send_op(self, target: str, op: str, payload: dict[str, Any]) -> None:
        """Send an op call without waiting for its reply."""
        message = {"id": "1", "target": target, "op": op, "payload": payload}
        await self.socket.send_frame(msgspec.json.encode(message), aiohttp.WSMsgType.TEXT)

    async def receive_frame(self) -> dict[str, Any]:
        """Return the next activity frame. Raise `ServerError` on an error reply or a closed socket."""
        while (socket_message := await self.socket.receive()).type == aiohttp.WSMsgType.TEXT:
            message = decode_json(socket_message.data)
            if message["op"] == "$activity":
                return message["payload"]
            if error := message["payload"].get("error"):
                raise ServerError(error["message"])
        raise ServerError(f"The socket closed with {self.socket.close_code}.")


class SseChannel(Channel):
    async def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        async for frame in self.stream_events(
            "POST", "/api/v1/prompt", json=self.build_prompt_body(session_id, prompt)
        ):
            if text := _get_token_text(frame):
                yield text


class TwoRequestSseChannel(Channel):
    async def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        accepted = await self.request_json("POST", "/prompt", json=self.build_prompt_body(session_id, prompt))
        async for frame in self.stream_events("GET", f"/api/v1/requests/{accepted['requestId']}/stream"):
            if text := _get_token_text(frame):
                yield text


class BlockingChannel(Channel):
    async def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        result = await self.request_json(
            "POST", "/prompt", json={**self.build_prompt_body(session_id, prompt), "blocking": True}
        )
        if result["phase"] != "done":
            raise ServerError(str(result.get("error")))
        yield result["text"]


class ChatCompletionsChannel(Channel):
    """Keeps the history on the client and sends it with each turn, as OpenAI's clients do."""

    session_id = ""

    async def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        if session_id != self.session_id:
            self.session_id, self.messages = session_id, []
        self.messages.append({"role": "user", "content": prompt})
        body = {"model": self.target, "messages": self.messages, "stream": True}
        reply = ""
        async for chunk in self.stream_events("POST", "/v1/chat/completions", json=body):
            if "error" in chunk:
                raise ServerError(str(chunk["error"]))
            if chunk["choices"] and (text := chunk["choices"][0]["delta"].get("content")):
                reply += text
                yield text
        self.messages.append({"role": "assistant", "content": reply})


class PeerChannel(Channel):
    """Uses AgentOS's route and event format, which the other peers' apps also implement."""

    async def send_prompt(self, session_id: str, prompt: str) -> AsyncIterator[str]:
        async for event in self.stream_events(
            "POST", "/agents/bench/runs", data={"message": prompt, "session_id": session_id}
        ):
            if event["event"] == "RunError":
                raise ServerError(event.get("content"))
            if event["event"] == "RunContent" and event.get("content"):
                yield event["content"]
