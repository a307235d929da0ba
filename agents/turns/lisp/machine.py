"""The evaluator, with its accounting of steps, call depth and state size."""

import asyncio
from collections.abc import Sequence
from typing import Any

from agents.turns.lisp import limits
from agents.turns.lisp.binding import Body, bind_pattern, get_item, select_clause
from agents.turns.lisp.convert import to_excerpt
from agents.turns.lisp.evaluator import CallOp
from agents.turns.lisp.forms import SPECIAL_FORMS, Jump, TailCall
from agents.turns.lisp.library import LIBRARY
from agents.turns.lisp.library.registry import coerce_arguments, compute_call_steps
from agents.turns.lisp.limits import COPIES_PER_STEP, SIZE_PER_STEP, LispError
from agents.turns.lisp.macros import MACROS, expand_macro
from agents.turns.lisp.values import (
    Builtin,
    Closure,
    Compound,
    CostModel,
    Env,
    Form,
    Keyword,
    Map,
    Set,
    Symbol,
    Vector,
    get_size,
    to_lisp_value,
)

_NAMESPACES = ("clojure.core/", "clojure.string/", "clojure.math/", "str/", "string/", "Math/", "math/")
_HINTS = {
    **dict.fromkeys(["println", "print", "prn"], "the value of the last form is what you see"),
    **dict.fromkeys(["atom", "swap!", "set!"], "values never change; use def, reduce or loop"),
    **dict.fromkeys(["require", "ns", "import"], "everything is built in"),
    **dict.fromkeys(["iterate", "cycle"], "sequences are finite; use loop"),
    **dict.fromkeys(["define", "defun", "lambda", "setq"], "this is like Clojure; use def, defn and fn"),
}


class Machine:
    """The state of one evaluation."""

    def __init__(self, definitions: Env, call_op: CallOp) -> None:
        self.definitions = definitions
        self.call_op = call_op
        self.state_size = sum(get_size(name) + get_size(value) for name, value in definitions.items())
        self.step_count = self.depth = self.op_call_count = 0
        self.next_yield_step = limits.STEPS_PER_YIELD

    async def charge_steps(self, steps: int) -> None:
        """Add `steps` to the step count, enforce `MAX_STEPS`, and periodically yield to the event loop."""
        self.step_count += steps
        if self.step_count >= self.next_yield_step:
            if self.step_count > limits.MAX_STEPS:
                raise LispError(f"stopped after {limits.MAX_STEPS:,} steps")
            self.next_yield_step = self.step_count + limits.STEPS_PER_YIELD
            await asyncio.sleep(0)

    def define(self, name: str, value: Any) -> None:
        """Set the global definition `name`. Raise `LispError` if the state would exceed `MAX_STATE_SIZE`."""
        freed_size = get_size(name) + get_size(self.definitions[name]) if name in self.definitions else 0
        size = self.state_size - freed_size + get_size(name) + get_size(value)
        if size > limits.MAX_STATE_SIZE:
            raise LispError(f"cannot define {name}: the state is full; use let, or free space with (def name nil)")
        self.definitions[name], self.state_size = value, size

    def resolve_symbol(self, name: str, env: Env) -> Any:
        """Look up `name` in `env`, then in the definitions, then in the library."""
        for scope in (env, self.definitions, LIBRARY):
            if name in scope:
                return scope[name]
        if name.startswith(_NAMESPACES) and (unqualified_name := name.partition("/")[2]) in LIBRARY:
            return LIBRARY["reverse-string" if unqualified_name == "reverse" and "str" in name else unqualified_name]
        raise LispError(f"{name} is not defined" + (f": {_HINTS[name]}" if name in _HINTS else ""))

    def increment_depth(self) -> None:
        """Increment the call depth, and enforce `MAX_CALL_DEPTH`."""
        # An error aborts the whole evaluation, so only paths that return need to decrement the depth.
        self.depth += 1
        if self.depth > limits.MAX_CALL_DEPTH:
            raise LispError(f"calls are nested more than {limits.MAX_CALL_DEPTH} deep; use loop or reduce")

    async def eval(self, form: Any, env: Env) -> Any:
        """Evaluate `form` in `env`."""
        if type(form) is Symbol:
            return self.resolve_symbol(form.name, env)
        return await self.run_trampoline(TailCall(form, env)) if isinstance(form, Compound) else form

    async def eval_all(self, forms: Sequence[Any], env: Env) -> list[Any]:
        """Evaluate `forms` in order, and return their values."""
        values = []
        for form in forms:
            values.append(
                await self.run_trampoline(TailCall(form, env)) if type(form) is Form else await self.eval(form, env)
            )
        return values

    async def run_trampoline(self, step: Any) -> Any:
        """Resolve `step` to a value. Tail calls and jumps run in a loop, so that they add no call depth."""
        self.increment_depth()
        body: Body | None = None
        while True:
            if type(step) is TailCall:
                form, env = step
                await self.charge_steps(1 + (len(form) // 4 if isinstance(form, Vector) else 0))
                if type(form) is not Form or not form:
                    step = await self._eval_literal(form, env)
                elif (head := form[0].name if type(form[0]) is Symbol else "") in MACROS:
                    step = TailCall(expand_macro(form), env)
                elif head in SPECIAL_FORMS:
                    step = await SPECIAL_FORMS[head](self, form, env)
                else:
                    function, *args = await self.eval_all(form, env)
                    step = await self._start_call(function, args)
            elif type(step) is Jump:
                body = step.body or body
                step = await self._enter_body(body, step.values)
            else:
                self.depth -= 1
                return step

    async def apply(self, function: Any, *args: Any) -> Any:
        """Call `function` with `args`, and return its value."""
        self.increment_depth()
        step = await self._start_call(function, args)
        result = await self.run_trampoline(step) if type(step) is Jump else step
        self.depth -= 1
        return result

    async def eval_block(self, forms: Sequence[Any], env: Env) -> TailCall | None:
        """Evaluate all of `forms` except the last, which is returned as a tail call."""
        if len(forms) > 1:
            await self.eval_all(forms[:-1], env)
        return TailCall(forms[-1], env) if forms else None

    async def extend_env(self, env: Env, patterns: Sequence[Any] = (), values: Sequence[Any] = ()) -> Env:
        """Return a copy of `env` with `patterns` bound to `values`."""
        inner_env = dict(env)
        steps = sum(bind_pattern(pattern, value, inner_env) for pattern, value in zip(patterns, values, strict=True))
        await self.charge_steps(1 + steps + len(inner_env) // COPIES_PER_STEP)
        return inner_env

    async def _enter_body(self, body: Body | None, values: Sequence[Any]) -> TailCall | None:
        if body is None:
            raise LispError("recur must be the last thing that its loop or function does")
        if len(values) != len(body.patterns):
            raise LispError(f"recur needs {len(body.patterns)} argument(s), not {len(values)}")
        self.step_count += len(body.forms) // 4
        return await self.eval_block(body.forms, await self.extend_env(body.env, body.patterns, values))

    async def _eval_literal(self, form: Any, env: Env) -> Any:
        if not isinstance(form, Vector | Map | Set):
            return self.resolve_symbol(form.name, env) if type(form) is Symbol else form
        self.increment_depth()
        items = await self.eval_all(tuple(form), env)
        values = await self.eval_all(tuple(form.values()), env) if isinstance(form, Map) else []
        self.depth -= 1
        if isinstance(form, Vector):
            return Vector.of(*items)
        await self.charge_steps(sum(map(get_size, items)) // SIZE_PER_STEP)
        return Map.of(zip(items, values, strict=True)) if isinstance(form, Map) else Set.of(items)

    async def _start_call(self, function: Any, args: Sequence[Any]) -> Any:
        """Return the result of calling `function`, or for a closure the `Jump` into its body."""
        if type(function) is Closure:
            self.step_count += len(function.form) // 4
            return Jump(*select_clause(function, args))
        if type(function) is Builtin:
            coerced_args = coerce_arguments(function, args)
            await self.charge_steps(compute_call_steps(function, args, coerced_args))
            result = to_lisp_value(
                await function.implementation(self, *coerced_args)
                if function.uses_machine
                else function.implementation(*coerced_args)
            )
            if function.cost_model is CostModel.TRAVERSAL:
                self.step_count += get_size(result) // SIZE_PER_STEP
            return result
        if isinstance(function, Keyword | Map | Set | Vector) and len(args) in (1, 2):
            collection, key = (args[0], function) if type(function) is Keyword else (function, args[0])
            await self.charge_steps(1 + get_size(key) // SIZE_PER_STEP)
            return get_item(collection, key, *args[1:])
        raise LispError(f"{to_excerpt(function)} cannot be called with {len(args)} argument(s)")
