import asyncio
import subprocess
import sys

import pytest

from agents.turns.lisp import evaluate, limits
from tests.agents.lisp.support import Repl

DEFINE_LONG_STRING = '(def s (apply str (repeat 1000 "0123456789")))'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("(defn f [] (inc (f))) (f)", "nested more than 250 deep"),
        ("(defn f [x] (first (map f [x]))) (f 1)", "nested"),
        ("(defn f [] (let [x (for [a [1] b [2]] [{:k (f)}])] x)) (f)", "nested"),
        ("(" * 5000, "nested more than 50 deep"),
        ("'" * 5000, "nested more than 50 deep"),
        ("(loop [x []] (recur [x]))", "nested more than 50 deep"),
        ("(loop [f inc] (recur (fn [] f)))", "nested more than 50 deep"),
        ("(loop [f inc g dec] (recur (fn [] [f g]) (fn [] [f g])))", "too large"),
        ("(loop [n 2] (recur (* n n)))", "integer overflow"),
        ("(apply * (range 1 50000))", "integer overflow"),
        ("9" * 5000, "out of range"),
        ("(pow 10 1000)", "no result"),
        ("(round 1.5 999999999999)", "no result"),
        ('(loop [s "a"] (recur (str s s)))', "too large"),
        ("(range 1e18)", "too large"),
        ("(range 0 1 0)", "too large"),
        ("(repeat 1000000000000 1)", "too large"),
        ("(partition 10000 1 (range 20000))", "too large"),
        (f'{DEFINE_LONG_STRING} (replace s "" s)', "too large"),
        (f"{DEFINE_LONG_STRING} (join s (range 10000))", "too large"),
        (f"{DEFINE_LONG_STRING} (for [_ (range 1000)] s)", "too large"),
        ('(format "%999999999d" 1)', "cannot fill"),
        ("(let [xs (range 100000)] (loop [] (= xs xs) (recur)))", "steps"),
        ("(doseq [_ (range 500)] (let [{found [" + "1 " * 5000 + "]} {}] found))", "steps"),
        ("1 " * limits.MAX_SOURCE_LENGTH, "source is longer"),
    ],
    ids=lambda text: text[-40:],
)
def test_exceeding_a_limit_returns_an_error(source, message):
    assert message in Repl().run(source).error


def test_op_call_limit_is_enforced():
    repl = Repl()
    assert repl.run('(loop [] (call "shop" "echo") (recur))').error == "stopped after 50 op calls"
    assert len(repl.calls) == limits.MAX_OP_CALLS


def test_state_limit_rejects_only_the_definition_that_exceeds_it():
    repl = Repl()
    assert "cannot define b" in repl.run("(def a (range 30000)) (def b (range 30000))").error
    assert repl.get_value("(count a)") == 30000
    assert repl.get_value("(def a nil) (def b (range 30000)) (count b)") == 30000


async def test_oversized_result_error_reports_that_the_op_ran():
    async def call_op(mount, op, payload):
        return "x" * 2 * limits.MAX_VALUE_SIZE

    assert "shop dump ran, but" in (await evaluate('(call "shop" "dump")', "", call_op)).error


async def test_evaluation_yields_to_event_loop_and_can_be_cancelled():
    task = asyncio.create_task(evaluate("(loop [] (recur))", "", Repl().call_op))
    for _ in range(20):
        await asyncio.sleep(0)
    assert task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_package_does_not_import_django():
    code = "import sys, agents.turns.lisp; sys.exit('django' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
