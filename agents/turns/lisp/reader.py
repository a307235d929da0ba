"""Parses source text into forms."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agents.turns.lisp.limits import LispError, check_nesting
from agents.turns.lisp.values import Bool, Form, Keyword, Map, Set, Symbol, Vector, to_keyword, to_lisp_value

_TOKEN = re.compile(
    r"""(?P<blank>[\s,]+|;[^\n]*)|\#?"(?:[^"\\]|\\.)*+"|\#?[({]|[)}\[\]'"]|[^\s,;(){}\[\]"]+""", re.DOTALL
)
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?[0-9]++(\.[0-9]*+)?([eE][+-]?[0-9]++)?")
_SYMBOL = re.compile(r"(?![+-]?\d)[\w*+!?<>=./%&$-][\w*+!?<>=./%&$'-]*")
_LITERAL_PATTERN = re.compile(r"(?:[^\\.^$*+?()\[\]{}|]|\\[^\w]|\\[nt])*+")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "#(": ")", "#{": "}"}
_CONSTANTS = {"nil": None, "true": Bool.TRUE, "false": Bool.FALSE}


def read_forms(source: str) -> list[Any]:
    """Parse `source` into a list of forms. A `LispError` gives the line and column of a syntax error."""
    return _Reader(source).read_all()


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.error_offset = 0  # the source offset that an error reports

    def read_all(self) -> list[Any]:
        tokens = (token for token in _TOKEN.finditer(self.source) if not token["blank"])
        try:
            return [self.read_form(token, tokens, 0) for token in tokens]
        except LispError as error:
            line = self.source.count("\n", 0, self.error_offset) + 1
            column = self.error_offset - self.source.rfind("\n", 0, self.error_offset)
            raise LispError(f"line {line}, column {column}: {error}") from None

    def read_form(self, token: re.Match[str], tokens: Iterator[re.Match[str]], depth: int) -> Any:
        text, self.error_offset = token[0], token.start()
        check_nesting(depth)
        if text == "'":
            if (quoted := next(tokens, None)) is None:
                raise LispError("nothing follows the quote")
            return Form.of(Symbol("quote"), self.read_form(quoted, tokens, depth + 1))
        if text not in _CLOSERS:
            return _parse_atom(text)
        items: list[Any] = []
        for next_token in tokens:
            if next_token[0] == _CLOSERS[text]:
                self.error_offset = token.start()
                return _build_collection(text, items)
            items.append(self.read_form(next_token, tokens, depth + 1))
        self.error_offset = token.start()
        raise LispError(f"this {text} is never closed")


def _build_collection(opener: str, items: list[Any]) -> Any:
    if opener == "{":
        if len(items) % 2:
            raise LispError("a map needs a value for each key")
        result = Map.of(zip(items[::2], items[1::2], strict=True))
        if len(result) * 2 < len(items):
            raise LispError("a map repeats a key")
        return result
    if opener == "#(":
        return _expand_function_literal(Form.of(*items))
    if opener == "#{":
        return Set.of(items)
    return Form.of(*items) if opener == "(" else Vector.of(*items)


def _expand_function_literal(body: Form) -> Form:
    param_count = max((int(name[1]) for name in body.symbol_names if re.fullmatch("%[1-9]", name)), default=0)
    params = [Symbol(f"%{number}") for number in range(1, param_count + 1)]
    if "%" in body.symbol_names:
        if "%1" in body.symbol_names:
            raise LispError("use % or %1, not both")
        params[:1] = [Symbol("%")]
    if "%&" in body.symbol_names:
        params += [Symbol("&"), Symbol("%&")]
    return Form.of(Symbol("fn"), Vector.of(*params), body)


def _parse_atom(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text.startswith('"'):
        return _parse_string(text)
    if text.startswith('#"'):
        return _parse_pattern(text[2:-1])
    if _INTEGER.fullmatch(text):
        return to_lisp_value(int(text))
    if _FLOAT.fullmatch(text):
        return to_lisp_value(float(text))
    if text.startswith(":") and isinstance(name := to_keyword(text[1:]), Keyword):
        return name
    if _SYMBOL.fullmatch(text):
        return Symbol(text)
    raise LispError(f"unexpected {text[:40]}")


def _parse_string(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        raise LispError("this string is never closed" if text == '"' else "bad escape in this string") from None


def _parse_pattern(pattern: str) -> str:
    """Return the string that a literal `pattern` matches, because Clojure code splits on `#","`."""
    if not _LITERAL_PATTERN.fullmatch(pattern):
        raise LispError("there are no regular expressions; use a string, or (split text) for whitespace")
    return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), pattern)
