"""The interface that special forms and built-in functions require of the machine that evaluates them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from agents.turns.lisp.values import Env

type CallOp = Callable[[str, str, dict[str, Any]], Awaitable[Any]]


class Evaluator(Protocol):
    """Implemented by `Machine`, which documents each method."""

    call_op: CallOp
    op_call_count: int

    async def charge_steps(self, steps: int) -> None: ...

    def define(self, name: str, value: Any) -> None: ...

    async def eval(self, form: Any, env: Env) -> Any: ...

    async def eval_all(self, forms: Sequence[Any], env: Env) -> list[Any]: ...

    async def apply(self, function: Any, *args: Any) -> Any: ...

    async def eval_block(self, forms: Sequence[Any], env: Env) -> Any: ...

    async def extend_env(self, env: Env, patterns: Sequence[Any] = (), values: Sequence[Any] = ()) -> Env: ...
