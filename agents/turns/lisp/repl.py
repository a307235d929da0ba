"""The entry point: evaluates source against a saved state, and returns a value and the new state."""

from dataclasses import dataclass
from typing import Any

from agents.turns.lisp.convert import to_json
from agents.turns.lisp.evaluator import CallOp
from agents.turns.lisp.limits import MAX_OP_CALLS, MAX_SOURCE_LENGTH, LispError
from agents.turns.lisp.machine import Machine
from agents.turns.lisp.reader import read_forms
from agents.turns.lisp.state import dump_state, load_state

TOOL_DESCRIPTION = f"""\
Evaluate a small Clojure-like Lisp and get the last form's value as JSON. Use it for arithmetic, to \
filter, sort or total data, and to combine op calls. def and defn last for the whole conversation.
Call an op: (call "mount" "op" {{:argument 1}}), at most {MAX_OP_CALLS} times. Objects come back as maps.
Example: (->> (call "shop.orders" "list") (filter #(> (:total %) 20)) (map :total) (reduce +))
It has let, fn, if, cond, loop/recur, for, destructuring, and Clojure's usual sequence, map, string and \
math functions. It has no printing, atoms, regular expressions, infinite sequences, macros or interop."""


@dataclass(frozen=True)
class Outcome:
    """The result of one evaluation."""

    value: Any  # JSON
    state: str
    error: str | None = None


async def evaluate(source: str, state: str, call_op: CallOp) -> Outcome:
    """Evaluate `source` with the definitions in `state`, and return the last form's value or the error.

    Definitions made before an error are kept, because they may hold the results of ops that have run.
    """
    if len(source) > MAX_SOURCE_LENGTH:
        return Outcome(None, state, f"the source is longer than {MAX_SOURCE_LENGTH:,} characters")
    try:
        saved_definitions = load_state(state)
    except ValueError, LookupError, TypeError, AttributeError, RecursionError, LispError:
        return Outcome(None, "", "the saved definitions were unreadable and are cleared; nothing was run")
    machine = Machine(dict(saved_definitions), call_op)
    value, error = None, None
    try:
        for form in read_forms(source):
            value = await machine.eval(form, {})
    except LispError as exception:
        value, error = None, str(exception)
    except RecursionError:
        value, error = None, "calls are nested too deep; use loop or reduce"
    if any(saved_definitions.get(name, ...) is not definition for name, definition in machine.definitions.items()):
        state = dump_state(machine.definitions)
    return Outcome(to_json(value), state, error)
