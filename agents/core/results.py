"""Static types for the calls that sync code uses directly and async code awaits.

Sync code gets plain JSON, and async code a task. No type can depend on the caller, so each protocol describes both.
"""

from collections.abc import Generator, Iterator
from typing import Any, Literal, Protocol, overload

from agents.core.prompts import PromptResult
from conversation.errors import ErrorSchema


class JsonResult(Protocol):
    """An op's result. Only the op knows its shape, so cast it to use a string or a number."""

    def __getitem__(self, key: str | int, /) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...

    def __len__(self) -> int: ...

    def get(self, key: str, default: Any = None, /) -> Any:
        """Return the value of `key`, or `default`."""


class OpResult(JsonResult, Protocol):
    """A JsonResult, or an awaitable of one."""

    def __await__(self) -> Generator[Any, None, JsonResult]: ...


class PromptCall(Protocol):
    """A PromptResult, or an awaitable of one."""

    def __await__(self) -> Generator[Any, None, PromptResult]: ...

    @overload
    def __getitem__(self, key: Literal["requestId", "sessionId", "traceId", "phase", "text"], /) -> str: ...
    @overload
    def __getitem__(self, key: Literal["ok", "accepted"], /) -> bool: ...
    @overload
    def __getitem__(self, key: Literal["approvalIds"], /) -> list[str]: ...
    @overload
    def __getitem__(self, key: Literal["error"], /) -> ErrorSchema: ...

    def __contains__(self, key: str, /) -> bool: ...

    def get(self, key: str, default: Any = None, /) -> Any:
        """Return the value of `key`, or `default`."""
