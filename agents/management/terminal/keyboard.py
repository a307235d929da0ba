"""Line input and Ctrl-C handling for the terminal chat."""

import asyncio
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prompt_toolkit import PromptSession


class Keyboard:
    """Edits lines at a terminal, where a paste stays one prompt. From a pipe, each line is one."""

    def __init__(self) -> None:
        self._editor: PromptSession[str] | None = PromptSession() if sys.stdin.isatty() else None

    @property
    def is_interactive(self) -> bool:
        return self._editor is not None

    async def read_line(self, label: str) -> str:
        """Read one line. Return "" on Ctrl-C, and raise EOFError at the end of input."""
        if self._editor is None:
            if line := await asyncio.to_thread(sys.stdin.readline):
                return line.strip()
            raise EOFError
        try:
            return (await self._editor.prompt_async(label)).strip()
        except KeyboardInterrupt:
            return ""


@contextmanager
def handle_interrupt(action: Callable[[], object]) -> Iterator[None]:
    """Call `action` on each SIGINT during the block."""
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, action)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGINT)
