"""One chaos run: simulated users send prompts while faults are injected in sequence, then the stored state is read."""

import asyncio
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, groupby
from urllib.parse import urlsplit

import psutil

from agents.testing.model_server import ModelServer
from benchmarks.chaos.client import ROUTER, ReconnectingClient
from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.faults import FaultInjector
from benchmarks.chaos.history import Fault, History, SessionRecord, get_time_ms, has_ended
from benchmarks.chaos.script import ModelScript
from benchmarks.chaos.user import SimulatedUser

USERS = [f"chaos-user-{number}" for number in range(4)]
SESSIONS_PER_USER = 3  # concurrent
SESSION_TIMEOUT_SECONDS = 180  # a session that takes longer is considered blocked
TURNS_BETWEEN_FAULTS = 20
TRAFFIC_TIMEOUT_SECONDS = 30
LIMITS = {"MATRIX_PROMPTS_PER_MINUTE": "100000"}  # the rate limiter runs, but never rejects


class ChaosRun:
    def __init__(self, deployment: Deployment, model_url: str, min_turns: int, seed: int) -> None:
        self.history = History()
        self._deployment, self._min_turns, self._seed = deployment, min_turns, seed
        self._allowed_ports = {urlsplit(model_url).port, deployment.redis.port}
        self._clients: set[ReconnectingClient] = set()
        self._is_stopping = False

    @property
    def ended_turn_count(self) -> int:
        """The number of turns that have ended."""
        return sum(has_ended(frames) for session in self.history.sessions for frames in session.live_frames.values())

    async def run_workload(self) -> None:
        """Run the simulated users and inject faults, until enough turns have ended."""
        sampler_task = asyncio.create_task(self._sample_connections())
        workers = [
            self._run_sessions(user, worker_index) for user in USERS for worker_index in range(SESSIONS_PER_USER)
        ]
        await asyncio.gather(self._inject_faults(), *workers)
        sampler_task.cancel()

    async def _run_sessions(self, user: str, worker_index: int) -> None:
        urls = [server.client().socket_url for server in self._deployment.servers]
        for session_index in count():
            if self._is_stopping:
                return
            # All users share the same session and request ids, to expose a missing ownership check.
            session = SessionRecord(user, f"chat-{worker_index}-{session_index}")
            self.history.sessions.append(session)
            session_seed = f"{self._seed} {user} {session.session_id}"
            client = ReconnectingClient(
                session, urls, self._deployment.tokens[user], random.Random(f"line {session_seed}")
            )
            self._clients.add(client)
            async with asyncio.TaskGroup() as tasks:
                connection_task = tasks.create_task(client.maintain_connection())
                try:
                    await asyncio.wait_for(
                        SimulatedUser(client, random.Random(session_seed)).run_session(), SESSION_TIMEOUT_SECONDS
                    )
                except TimeoutError:
                    session.errors.append({"code": f"session timed out after {SESSION_TIMEOUT_SECONDS} s"})
                connection_task.cancel()
            self._clients.remove(client)

    async def _inject_faults(self) -> None:
        """Inject faults in random order. Every kind occurs at least once, however few turns are requested."""
        loop, rng = asyncio.get_running_loop(), random.Random(self._seed)
        injector = FaultInjector(self._deployment, rng, lambda: loop.call_soon_threadsafe(self._drop_sockets))
        for kind in _generate_fault_kinds(rng):
            await self._wait_for_traffic()
            print(f"{self.ended_turn_count:6} turns: {kind}", file=sys.stderr)
            self.history.faults.append(fault := Fault(kind, get_time_ms()))
            await asyncio.to_thread(getattr(injector, kind))
            fault.end_ms = get_time_ms()
            if self.ended_turn_count >= self._min_turns and len(self.history.faults) >= len(FaultInjector.KINDS):
                break
        self._is_stopping = True

    async def _wait_for_traffic(self) -> None:
        """Wait for `TURNS_BETWEEN_FAULTS` more turns, because a fault tests nothing unless turns are running.

        A timeout is ignored, since blocked sessions report their own.
        """
        target_count = self.ended_turn_count + TURNS_BETWEEN_FAULTS
        with suppress(TimeoutError):
            async with asyncio.timeout(TRAFFIC_TIMEOUT_SECONDS):
                while self.ended_turn_count < target_count:
                    await asyncio.sleep(0.1)

    def _drop_sockets(self) -> None:
        for client in self._clients:
            client.abort_connection()

    async def _sample_connections(self) -> None:
        while True:
            for server in self._deployment.servers:
                with suppress(psutil.Error):
                    self.history.unexpected_addresses |= await asyncio.to_thread(
                        self._find_unexpected_addresses, server.process.pid, server.port
                    )
            await asyncio.sleep(0.5)

    def _find_unexpected_addresses(self, pid: int, own_port: int) -> set[str]:
        connections = psutil.Process(pid).net_connections()
        remote_addresses = [item.raddr for item in connections if item.raddr and item.laddr.port != own_port]
        return {f"{ip}:{port}" for ip, port in remote_addresses if ip != "127.0.0.1" or port not in self._allowed_ports}

    def fetch_stored_state(self) -> None:
        """Add the stored frames, messages and side effects to `history`."""
        for user in USERS:
            with self._deployment.servers[0].client(token=self._deployment.tokens[user]) as client:
                principal_id = client.get("/me").raise_for_status().json()["principalId"]
                for session in (session for session in self.history.sessions if session.user == user):
                    frames = client.invoke(ROUTER, "$traceQuery", traceId=session.session_id)["frames"]
                    session.principal_id = principal_id
                    session.stored_frames = {
                        request_id: list(request_frames)
                        for request_id, request_frames in groupby(frames, lambda item: item["requestId"])
                    }
                    session.messages = client.items(f"/sessions/{session.session_id}/messages") if frames else []
        self.history.side_effects = self._deployment.count_side_effects()


def _generate_fault_kinds(rng: random.Random) -> Iterator[str]:
    while True:
        yield from rng.sample(FaultInjector.KINDS, len(FaultInjector.KINDS))


def run_chaos(min_turns: int, seed: int) -> tuple[History, str]:
    """Run at least `min_turns` turns under faults, and return the history and the servers' logs."""
    script = ModelScript()
    with ModelServer(script) as model, Deployment(model.environment | LIMITS, servers=2, users=USERS) as deployment:
        chaos = ChaosRun(deployment, model.url, min_turns, seed)
        asyncio.run(chaos.run_workload())
        chaos.fetch_stored_state()
        chaos.history.mixed_user_inputs = script.mixed_user_inputs
        return chaos.history, "".join(server.log for server in deployment.servers)
