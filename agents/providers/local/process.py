"""Start and stop the child process that runs llama.cpp."""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from agents.providers.errors import Misconfigured

LOG_TAIL_BYTES = 2000

logger = logging.getLogger(__name__)


def build_script_command(filename: str) -> list[str]:
    """Return the command that runs a script in this package. `-P` keeps the script's directory off `sys.path`."""
    return [sys.executable, "-P", str(Path(__file__).with_name(filename))]


class LlamaProcess:
    """Runs llama.cpp's server for the GGUF file at `path`. The constructor blocks until it listens on `url`."""

    def __init__(
        self, path: Path, *, key: str, context_tokens: int, chat_template: str, threads: int | None = None
    ) -> None:
        config = {
            "path": str(path),
            "key": key,  # sent over a pipe, since other users can read a command line
            "context_tokens": context_tokens,
            "chat_template": chat_template,
            "prompt_threads": threads or _count_cores(),
            # Threads busy-wait for a descheduled one, which slows generation twentyfold on a loaded machine.
            "generation_threads": threads or max(_count_cores() - 1, 1),
        }
        with tempfile.TemporaryFile() as log:
            # A new session does not receive the terminal's SIGINT, so running turns can finish.
            self.child = subprocess.Popen(
                build_script_command("server.py"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
            print(json.dumps(config), file=self.child.stdin, flush=True)
            assert self.child.stdout
            self.url = self.child.stdout.readline().strip()
            if not self.url:
                self.stop()
                log.seek(0)
                logger.error("llama.cpp output:\n%s", log.read()[-LOG_TAIL_BYTES:].decode(errors="replace"))
                raise Misconfigured(
                    f"llama.cpp could not load {path.name}. Check that it is a complete GGUF chat model"
                    " and fits in memory. The log has llama.cpp's reason."
                )

    @property
    def is_running(self) -> bool:
        """Whether the child process is alive."""
        return self.child.poll() is None

    def stop(self) -> None:
        """Kill the child process and reap it."""
        self.child.kill()
        self.child.communicate()


def _count_cores() -> int:
    """Return the number of physical cores, limited by the CPU affinity of this process."""
    process = psutil.Process()
    core_count = psutil.cpu_count(logical=False) or 1
    return min(core_count, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else core_count
