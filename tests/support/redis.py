"""A Redis server for one test: `with Redis() as redis: Server(env={"REDIS_URL": redis.url})`."""

import subprocess

from tests.support.programs import require_program
from tests.support.waiting import find_free_port, is_listening, wait_until


class Redis:
    """A Redis subprocess on a free loopback port, without persistence."""

    def __init__(self):
        self.program = require_program("Redis", "redis-server", "valkey-server")
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        """Start the server, and wait until it accepts connections."""
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen([self.program, *options], stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))
        return self

    def stop(self):
        """Kill the server, and wait for it to exit."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Restart the server on the same port, which discards its data."""
        self.stop()
        self.start()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
