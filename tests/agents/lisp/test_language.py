import json
import re
from pathlib import Path

import pytest

from agents.turns.lisp import TOOL_DESCRIPTION, evaluate
from agents.turns.lisp.forms import SPECIAL_FORMS
from agents.turns.lisp.library import LIBRARY
from agents.turns.lisp.macros import MACROS
from tests.agents.lisp.support import Repl

REPL_DOCS = (Path(__file__).parents[3] / "docs/repl.md").read_text()

RESULT_CASES = r"""
[(+) (*) (- 5) (/ 2) (/ 6 3) (- 10 1 2) (+ 1 2.5)] => [0 1 -5 0.5 2 7 3.5]
[(quot -7 2) (rem -7 2) (mod -7 2) (round 2.5) (round -2.5) (Math/sqrt 9)] => [-3 -1 1 3 -3 3.0]
[(= 1 true) (= 0 false) (= nil false) (= [1 {:a 2}] '(1 {"a" 2})) (not= 1 2)] => [false false false true true]
(count {1 :a true :b}) => 2
[(if 0 1 2) (if [] 1 2) (if nil 1) (and) (or) (and 1 nil 2) (or false 3)] => [1 1 nil true nil nil 3]
[(cond false 1 :else 2) (case 3 1 :a (2 3) :b) (case 9 1 :a :other)] => [2 :b :other]
[(if-let [x (first [])] x :none) (when-let [[a] [4]] a) (if-not nil 1 2) (when-not 1 2)] => [:none 4 1 nil]
[(-> {:a {:b 1}} :a :b (- 3)) (->> 1 (- 3)) (some-> {} :a inc) (some->> false not)] => [-2 2 nil true]
(let [[a [b] & more :as all] [1 [2] 3 4] {c :c} {:c 5}] [a b more (count all) c]) => [1 2 [3 4] 4 5]
(let [x 1 f (fn [] x) x 2] [(f) x]) => [1 2]
(map #(%) (for [x [1 2]] (fn [] x))) => [1 2]
(defn f "doc" ([] (f 1)) ([a] a) ([a & more] more)) [(f) (f 2) (f 2 3)] => [1 2 [3]]
(defn fact [n] (if (< n 2) 1 (* n (fact (dec n))))) (fact 20) => 2432902008176640000
(defn depth [n] (if (zero? n) 0 (inc (depth (dec n))))) (depth 200) => 200
(defn a [n] (if (zero? n) :done (b (dec n)))) (defn b [n] (a n)) (a 2000) => :done
(for [x (range 9) :while (< x 4) :let [y (* x x)] :when (odd? y) z "ab"] (str y z)) => ["1a" "1b" "9a" "9b"]
[(#(- %2 %1) 1 5) (#(count %&) 1 2) (:a {} 7) ({:a 1} :a) (filter #{2} [1 2])] => [4 2 7 1 [2]]
[(first nil) (rest []) (next [1]) (nth [1] 5 :no) (get-in {:a [1]} [:a 0]) (count nil)] => [nil [] nil :no 1 0]
[(conj [1] 2) (conj #{1} 1 2) (into {} [[:a 1]]) (merge nil {:a 1} {:a 2})] => [[1 2] #{1 2} {:a 1} {:a 2}]
[(assoc [1 2] 0 9) (dissoc {:a 1 :b 2} :a) (disj #{1 2} 1) (contains? {:a nil} :a)] => [[9 2] {:b 2} #{2} true]
[(assoc-in {} [:a :b] 1) (update-in {} [:a :b] (fnil + 0) 2)] => [{:a {:b 1}} {:a {:b 2}}]
[(merge-with + {:a 1} {:a 2 :b 3}) (reduce-kv #(+ %1 %3) 0 {:a 4})] => [{:a 3, :b 3} 4]
[(range 3) (range 5 0 -2) (take 2 (repeat 3 :x)) (take-last 1 [1 2])] => [[0 1 2] [5 3 1] [:x :x] [2]]
[(partition 2 1 [1 2 3]) (partition-all 2 [1 2 3])] => [[[1 2] [2 3]] [[1 2] [3]]]
[(partition-by odd? [1 3 2]) (flatten [1 [2 [3]]]) (interpose 0 [1 2])] => [[[1 3] [2]] [1 2 3] [1 0 2]]
[(sort [3 nil 1]) (sort > [1 3 2]) (sort #(compare %2 %1) ["a" "b"])] => [[nil 1 3] [3 2 1] ["b" "a"]]
(sort-by first [[2 :a] [1 :z] [2 :A] [1 :b]]) => [[1 :z] [1 :b] [2 :a] [2 :A]]
[(apply max-key val {:a 1 :b 2}) (frequencies "aba") (distinct [1 1 2])] => [[:b 2] {"a" 2, "b" 1} [1 2]]
[(some even? [1 2]) (every? odd? []) (take-while neg? [-1 1 -1]) (keep :a [{} {:a 1}])] => [true true [-1] [1]]
[(map + [1 2] [10 20 30]) (mapcat reverse [[1 2] [3]]) (map-indexed vector "a")] => [[11 22] [2 1 3] [[0 "a"]]]
[((comp inc *) 2 3) ((partial - 9) 1) ((juxt :a count) {:a 5}) (reduce + [])] => [7 8 [5 1] 0]
(def count 3) (def apply 4) (map-indexed + [5 5]) => [5 6]
[(str "a" nil 1 :k [1 "b"]) (str/join ", " [1 2]) (name :k)] => ["a1:k[1 \"b\"]" "1, 2" "k"]
[(clojure.string/split "a.b" #"\.") (split " a  b") (str/reverse "ab")] => [["a" "b"] ["a" "b"] "ba"]
(format "%-3s|%03d|%,.2f|%5s|100%%" "a" 7 1234.565 "b") => "a  |007|1,234.57|    b|100%"
[(parse-long "12") (parse-long "x") (parse-double "1.5") (index-of "ab" "c")] => [12 nil 1.5 nil]
(count (disj (set (range 70000)) 1 2)) => 69998
(count (reduce (fn [m n] (assoc m n (conj (get m 0 []) n))) {} (range 3000))) => 3000
"""

ERROR_CASES = r"""
(+ 1 "2") => + needs a number as argument 2, not "2"
(* "ab" 3) => * needs a number as argument 1, not "ab"
(inc) => inc does not take 0 argument(s)
(defn f [a] a) (f) => f does not take 0 argument(s)
(1 2) => 1 cannot be called with 1 argument(s)
(nth [1] 1) => index 1 is outside a collection of 1
(sort [1 "a"]) => cannot compare "a" with 1
(> (:total {}) 1) => cannot compare nil
(sqrt -1) => sqrt has no result for [-1]
(let [a] a) => bindings must be a vector of names and values, not [a]
(let [x 1 {:keys [a] :or {a [x]}} {}] a) => the defaults after :or must be constants
(defn f [& {:keys [a] :or {a 1}}] a) (f :a 5) => :keys needs a map, not [:a 5]
(if) => malformed if: (if)
(loop [n 1] (inc (recur 2))) => recur must be the last thing that its loop or function does
(+ 1 (inc 2) => line 1, column 1: this ( is never closed
(+ 1]) => line 1, column 5: unexpected ]
(str "a) => line 1, column 6: this string is never closed
{:a 1 :a 2} => line 1, column 1: a map repeats a key
(.__class__ "a") => .__class__ is not defined
(slurp "notes.txt") => slurp is not defined
"""


def parse_cases(table):
    return [line.split(" => ") for line in table.strip().splitlines()]


@pytest.mark.parametrize(("source", "expected"), parse_cases(RESULT_CASES))
def test_expression_returns_expected_value(source, expected):
    assert Repl().get_value(f"(pr-str (do {source}))") == expected


@pytest.mark.parametrize(("source", "expected"), parse_cases(ERROR_CASES))
def test_invalid_expression_returns_expected_error(source, expected):
    assert Repl().run(source).error == expected


def test_documented_examples_return_documented_results():
    repl = Repl()
    examples = re.findall(r"^(.+) ;(=>|!) (.+)$", REPL_DOCS, re.MULTILINE)
    assert len(examples) > 10
    for source, marker, expected in examples:
        outcome = repl.run(source)
        assert (outcome.value, outcome.error) == ((None, expected) if marker == "!" else (json.loads(expected), None))


def test_docs_list_every_builtin_special_form_and_macro():
    assert {*LIBRARY, *SPECIAL_FORMS, *MACROS} <= set(re.findall(r"`([^`\s]+)`", REPL_DOCS))


async def test_tool_description_example_evaluates():
    async def call_op(mount, op, payload):
        return [{"total": 5}, {"total": 25}, {"total": 30}]

    example = re.search("Example: (.+)", TOOL_DESCRIPTION)[1]
    assert (await evaluate(example, "", call_op)).value == 55


def test_op_payload_and_result_are_plain_json():
    repl = Repl()
    payload = {"a": [True, None, "k"], "b c": {"1": [2]}}
    assert repl.get_value('(call "shop" :echo {:a [true nil :k] "b c" {1 #{2}}})') == payload
    assert repl.calls == [("shop", "echo", payload)]


def test_failed_op_call_aborts_evaluation():
    repl = Repl()
    assert repl.run('(doseq [n [1 9 2]] (call "shop" "find" {:number n}))').error == "no such order"
    assert [payload["number"] for *_, payload in repl.calls] == [1, 9]


def test_syntax_error_prevents_all_op_calls():
    repl = Repl()
    assert repl.run('(call "shop" "echo")\n  (oops').error == "line 2, column 3: this ( is never closed"
    assert repl.calls == []
