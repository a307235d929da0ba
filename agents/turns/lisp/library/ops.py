"""The `call` built-in, which is the REPL's only I/O."""

from typing import Any

from agents.turns.lisp.convert import from_json, to_json
from agents.turns.lisp.evaluator import Evaluator
from agents.turns.lisp.library.registry import register_builtin
from agents.turns.lisp.limits import MAX_OP_CALLS, LispError
from agents.turns.lisp.values import Map


async def _call(machine: Evaluator, mount: str, op: str, payload: Map | None = None) -> Any:
    if machine.op_call_count == MAX_OP_CALLS:
        raise LispError(f"stopped after {MAX_OP_CALLS} op calls")
    machine.op_call_count += 1
    result = await machine.call_op(str(mount), str(op), to_json(payload) or {})
    try:
        return from_json(result)
    except LispError as error:
        raise LispError(f"{mount} {op} ran, but its result cannot be used: {error}") from None


register_builtin("call", "str str map?", _call)
