import asyncio

from hypothesis import strategies as st

from agents.turns.lisp import LispError, evaluate
from agents.turns.lisp.values import Bool, Form, Keyword, Map, Set, Symbol, Vector

ORDERS = {1: ("shipped", 30), 2: ("open", 99), 3: ("shipped", 12.5)}


class Repl:
    """Runs successive evaluations that share only the serialized state, as turns do."""

    def __init__(self, state=""):
        self.state = state
        self.calls = []

    async def call_op(self, mount, op, payload):
        self.calls.append((mount, op, payload))
        if op == "echo":
            return payload
        if payload.get("number") not in ORDERS:
            raise LispError("no such order")
        status, total = ORDERS[payload["number"]]
        return {"number": payload["number"], "status": status, "total": total}

    def run(self, source):
        outcome = asyncio.run(evaluate(source, self.state, self.call_op))
        self.state = outcome.state
        return outcome

    def get_value(self, source):
        outcome = self.run(source)
        assert outcome.error is None
        return outcome.value


names = st.from_regex(r"[a-z][a-z0-9?*-]{0,5}", fullmatch=True).filter(
    lambda name: name not in ("nil", "true", "false")
)
atoms = (
    st.none()
    | st.sampled_from(Bool)
    | st.integers(-(2**64) + 1, 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | names.map(Keyword)
    | names.map(Symbol)
)
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner).map(lambda items: Vector.of(*items))
        | st.lists(inner).map(lambda items: Form.of(*items))
        | st.lists(inner).map(Set.of)
        | st.lists(st.tuples(inner, inner)).map(Map.of)
    ),
    max_leaves=12,
)
