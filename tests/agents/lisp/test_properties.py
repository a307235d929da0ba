import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.turns.lisp import LispError
from agents.turns.lisp.convert import to_source
from agents.turns.lisp.forms import SPECIAL_FORMS
from agents.turns.lisp.library import LIBRARY
from agents.turns.lisp.macros import MACROS
from agents.turns.lisp.reader import read_forms
from agents.turns.lisp.state import dump_state, load_state
from tests.agents.lisp.support import Repl, values

ARGUMENTS = ["nil", "true", "0", "-1", "2", "1.5", "18446744073709551615", "1e308", '""', '"a%s"', ":k", "x", "&"]
ARGUMENTS += ["[]", "[x 1]", "[[1 2] nil]", "()", "{}", "{:keys [x]}", "{:k 1}", "#{1}", "inc", "vector", "#(do %)"]
calls = st.recursive(
    st.sampled_from(ARGUMENTS),
    lambda inner: st.builds(
        lambda head, args: f"({head} {' '.join(args)})",
        st.sampled_from([*LIBRARY, *SPECIAL_FORMS, *MACROS]),
        st.lists(inner, max_size=4),
    ),
    max_leaves=6,
)


@given(values)
def test_printed_value_parses_to_equal_value(value):
    [parsed] = read_forms(to_source(value))
    assert parsed == value
    assert to_source(parsed) == to_source(value)


@given(st.text() | st.text("()[]{}#'\"\\:;%&1.e-a \n"))
def test_any_source_round_trips_or_raises_lisp_error(source):
    with contextlib.suppress(LispError):
        forms = read_forms(source)
        assert read_forms(" ".join(map(to_source, forms))) == forms


@given(values)
def test_state_serialization_round_trips(value):
    state = dump_state({"x": value})
    assert to_source(load_state(state)["x"]) == to_source(value)
    assert dump_state(load_state(state)) == state


@given(values)
def test_saved_closure_keeps_captured_values(value):
    repl = Repl()
    repl.get_value(f"(def f (let [kept '{to_source(value)}] (comp pr-str (fn [] kept))))")
    assert Repl(repl.state).get_value("(f)") == to_source(value)


@settings(max_examples=300)
@given(calls)
def test_any_program_returns_json_or_error_and_loadable_state(source):
    outcome = Repl().run(f"(def x {source}) x")
    json.dumps(outcome.value, allow_nan=False)
    assert ("x" in load_state(outcome.state)) or outcome.error


def test_loading_state_does_not_repeat_op_calls():
    repl = Repl()
    repl.get_value('(def total (let [order (call "shop" "find" {:number 1})] (fn [] (:total order))))')
    assert [repl.get_value("(total)"), repl.get_value("(def other 1) (total)")] == [30, 30]
    assert len(repl.calls) == 1


@pytest.mark.parametrize("state", ["{", "7", '{"x":["?"]}', '{"x":["builtin","gone"]}', '{"x":["fn",1,2]}'])
def test_corrupt_state_is_reported_once(state):
    repl = Repl(state)
    assert "unreadable" in repl.run("1").error
    assert repl.get_value("1") == 1
