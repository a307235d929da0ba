"""String functions. Any that can multiply a length checks the size limit first."""

import re
from collections.abc import Iterable
from typing import Any

from agents.turns.lisp.binding import to_vector
from agents.turns.lisp.convert import to_excerpt, to_source, to_text
from agents.turns.lisp.library.numbers import round_half_up
from agents.turns.lisp.library.registry import register_builtin
from agents.turns.lisp.limits import LispError, check_size
from agents.turns.lisp.values import to_keyword

_DIRECTIVE = re.compile(r"%(?:(-?0?[0-9]{0,2})(,?)(?:\.([0-9]{1,2}))?([sdf])|(.?))")


def _join(values: Iterable[Any], separator: str = "") -> str:
    texts = [to_text(value) for value in values]
    check_size(len(separator) * (len(texts) - 1))
    return separator.join(texts)


def _replace(text: str, old: str, new: str) -> str:
    check_size(text.count(old) * len(new))
    return text.replace(old, new)


def _split(text: str, separator: str | None = None) -> list[str]:
    return list(text) if separator == "" else text.split(separator)


def _parse_number(number_type: type, text: str) -> Any:
    try:
        return number_type(text)
    except ValueError:
        return None


def _format(template: str, *values: Any) -> str:
    remaining = list(reversed(values))

    def format_directive(directive: re.Match[str]) -> str:
        width, commas, places, conversion, other = directive.groups()
        if other in ("%", "n"):
            return "%" if other == "%" else "\n"
        if not conversion or not remaining:
            raise LispError(f"format cannot fill {directive[0]}; it knows %s, %d and %.2f, each with a value")
        value = remaining.pop()
        if conversion == "s":
            text = to_text(value)
        elif isinstance(value, int | float):
            digits = int(places or 6) if conversion == "f" else 0
            text = f"{round_half_up(value, digits):{commas}.{digits}f}"
        else:
            raise LispError(f"format needs a number for {directive[0]}, not {to_excerpt(value)}")
        length = int(width.lstrip("-") or 0)
        if width.startswith("-"):
            return text.ljust(length)
        return text.zfill(length) if width.startswith("0") else text.rjust(length)

    return _DIRECTIVE.sub(format_directive, template)


register_builtin("str", "any*", lambda *values: _join(values))
register_builtin("pr-str", "any", to_source)
register_builtin("format", "str any*", _format)
register_builtin("join", "any any?", lambda *args: _join(to_vector(args[-1]), *map(to_text, args[:-1])))
register_builtin("split", "str str?", _split)
register_builtin("split-lines", "str", str.splitlines)
register_builtin("replace", "str str str", _replace)
register_builtin("subs", "str int int?", lambda text, start, end=None: text[start:end])
register_builtin("reverse-string", "str", lambda text: text[::-1])
register_builtin("upper-case", "str", str.upper)
register_builtin("lower-case", "str", str.lower)
register_builtin("capitalize", "str", str.capitalize)
register_builtin("trim", "str", str.strip)
register_builtin("blank?", "any", lambda text: not to_text(text).strip())
register_builtin("includes?", "str str", str.__contains__)
register_builtin("starts-with?", "str str", str.startswith)
register_builtin("ends-with?", "str str", str.endswith)
register_builtin("index-of", "str str", lambda text, part: index if (index := text.find(part)) >= 0 else None)
register_builtin("name", "str", str)
register_builtin("keyword", "str", to_keyword)
register_builtin("parse-long", "str", lambda text: _parse_number(int, text))
register_builtin("parse-double", "str", lambda text: _parse_number(float, text))
