"""Special forms, which control evaluation or bind names."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from agents.turns.lisp.binding import Body, bind_pattern, get_operands, parse_bindings, parse_clauses, to_vector
from agents.turns.lisp.convert import to_excerpt
from agents.turns.lisp.evaluator import Evaluator
from agents.turns.lisp.limits import SIZE_PER_STEP, LispError, check_size
from agents.turns.lisp.values import Bool, Closure, Env, Form, Symbol, Vector, get_size, is_truthy


class TailCall(NamedTuple):
    """Returned instead of a value, to make the machine evaluate `form` next."""

    form: Any
    env: Env


class Jump(NamedTuple):
    """Returned instead of a value, to make the machine enter `body`. For `recur` it is None: the current body."""

    body: Body | None
    values: Sequence[Any]


async def _eval_quote(machine: Evaluator, form: Form, env: Env) -> Any:
    return get_operands(form, 1, 1)[0]


async def _eval_def(machine: Evaluator, form: Form, env: Env) -> Symbol:
    name, *_, value = get_operands(form, 2, 3)
    if type(name) is not Symbol:
        raise LispError(f"{to_excerpt(name)} cannot be used as a name")
    machine.define(name.name, await machine.eval(value, env))
    return name


async def _eval_fn(machine: Evaluator, form: Form, env: Env) -> Closure:
    parse_clauses(form)
    await machine.charge_steps(len(form.symbol_names) // 2)
    return Closure(form, env)


async def _eval_do(machine: Evaluator, form: Form, env: Env) -> Any:
    return await machine.eval_block(form[1:], env)


async def _eval_if(machine: Evaluator, form: Form, env: Env) -> TailCall:
    test, then, otherwise, *_ = (*get_operands(form, 2, 3), None)
    return TailCall(then if is_truthy(await machine.eval(test, env)) else otherwise, env)


async def _eval_cond(machine: Evaluator, form: Form, env: Env) -> TailCall | None:
    if len(form) % 2 == 0:
        raise LispError("cond needs a result for each test")
    for test, then in zip(form[1::2], form[2::2], strict=True):
        if is_truthy(await machine.eval(test, env)):
            return TailCall(then, env)
    return None


async def _eval_case(machine: Evaluator, form: Form, env: Env) -> TailCall:
    subject, *branches = get_operands(form, 1)
    value = await machine.eval(subject, env)
    await machine.charge_steps(form.size // SIZE_PER_STEP)
    for constant, then in zip(branches[::2], branches[1::2], strict=False):
        if value in (constant if type(constant) is Form else [constant]):
            return TailCall(then, env)
    if len(branches) % 2 == 0:
        raise LispError(f"no case matches {to_excerpt(value)}")
    return TailCall(branches[-1], env)


async def _eval_and_or(machine: Evaluator, form: Form, env: Env) -> Any:
    short_circuit_on = form[0].name == "or"
    if len(form) == 1:
        return None if short_circuit_on else Bool.TRUE
    for test in form[1:-1]:
        if is_truthy(value := await machine.eval(test, env)) is short_circuit_on:
            return value
    return TailCall(form[-1], env)


async def _bind_sequentially(machine: Evaluator, bindings: Any, env: Env) -> tuple[Env, list[Any]]:
    inner_env, values = await machine.extend_env(env), []
    for pattern, form in parse_bindings(bindings):
        values.append(await machine.eval(form, inner_env))
        await machine.charge_steps(1 + bind_pattern(pattern, values[-1], inner_env))
    return inner_env, values


async def _eval_let(machine: Evaluator, form: Form, env: Env) -> Any:
    inner_env, _ = await _bind_sequentially(machine, get_operands(form, 1)[0], env)
    return await machine.eval_block(form[2:], inner_env)


async def _eval_loop(machine: Evaluator, form: Form, env: Env) -> Jump:
    _, values = await _bind_sequentially(machine, get_operands(form, 1)[0], env)
    return Jump(Body(form[1][::2], form[2:], env), values)


async def _eval_recur(machine: Evaluator, form: Form, env: Env) -> Jump:
    return Jump(None, await machine.eval_all(form[1:], env))


async def _eval_if_let(machine: Evaluator, form: Form, env: Env) -> TailCall:
    bindings, then, otherwise, *_ = (*get_operands(form, 2, 3), None)
    if len(parse_bindings(bindings)) != 1:
        raise LispError("if-let and when-let bind exactly one name")
    if is_truthy(value := await machine.eval(bindings[1], env)):
        return TailCall(then, await machine.extend_env(env, bindings[:1], [value]))
    return TailCall(otherwise, env)


async def _eval_for(machine: Evaluator, form: Form, env: Env) -> Vector:
    bindings, body = get_operands(form, 2, 2)
    levels, results, size = parse_bindings(bindings), list[Any](), 0

    async def eval_level(level: int, env: Env) -> bool:
        """Evaluate the bindings from `level` on. Return False if a `:while` ends the enclosing sequence."""
        nonlocal size
        if level == len(levels):
            results.append(await machine.eval(body, env))
            check_size(size := size + get_size(results[-1]))
            return True
        pattern, source = levels[level]
        if pattern == "let":
            return await eval_level(level + 1, (await _bind_sequentially(machine, source, env))[0])
        value = await machine.eval(source, env)
        if pattern in ("when", "while"):
            return await eval_level(level + 1, env) if is_truthy(value) else bool(pattern == "when")
        await machine.charge_steps(len(items := to_vector(value)))
        for item in items:
            if not await eval_level(level + 1, await machine.extend_env(env, [pattern], [item])):
                break
        return True

    await eval_level(0, env)
    return Vector.of(*results)


SPECIAL_FORMS: dict[str, Callable[[Evaluator, Form, Env], Awaitable[Any]]] = {
    "and": _eval_and_or,
    "case": _eval_case,
    "cond": _eval_cond,
    "def": _eval_def,
    "do": _eval_do,
    "fn": _eval_fn,
    "for": _eval_for,
    "if": _eval_if,
    "if-let": _eval_if_let,
    "let": _eval_let,
    "loop": _eval_loop,
    "or": _eval_and_or,
    "quote": _eval_quote,
    "recur": _eval_recur,
}
