"""The REPL: a small, sandboxed, Clojure-like Lisp. Its only I/O is the op calls that its caller permits."""

from agents.turns.lisp.limits import LispError
from agents.turns.lisp.repl import TOOL_DESCRIPTION, Outcome, evaluate

__all__ = ["TOOL_DESCRIPTION", "LispError", "Outcome", "evaluate"]
