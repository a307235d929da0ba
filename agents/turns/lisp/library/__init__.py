"""The built-in functions. Importing each module registers the ones that it defines."""

from agents.turns.lisp.library import collections, functions, numbers, ops, prelude, text
from agents.turns.lisp.library.registry import LIBRARY

__all__ = ["LIBRARY", "collections", "functions", "numbers", "ops", "prelude", "text"]

prelude.register_functions()
