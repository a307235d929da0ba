"""What the terminal is shown. All text passes `sanitize_text`, since models, tools and other people write it."""

import json
import re
from typing import Any

from django.core.management.base import OutputWrapper

from conversation.frame_data import (
    CancelledData,
    ErrorData,
    ErrorDetail,
    Notice,
    TextRetractedNotice,
    ToolResultData,
    ToolStartData,
)
from conversation.frames import ActivityFrame
from conversation.text import truncate_text

MAX_ARGUMENT_BYTES = 200
DIM, RED, RESET = "\x1b[2m", "\x1b[31m", "\x1b[0m"

# Control characters but tab and newline, and those that reorder a line.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sanitize_text(text: str) -> str:
    """Replace control characters one by one, which also catches a sequence split between two tokens."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r", ""))


def format_json(value: Any) -> str:
    """Serialize `value` without escaping non-ASCII characters."""
    return json.dumps(value, ensure_ascii=False)


class Screen:
    """Writes sanitized, optionally colored text."""

    def __init__(self, output: OutputWrapper, *, use_color: bool) -> None:
        self._output = output
        self._use_color = use_color
        self._is_mid_line = False

    def write(self, text: str, color: str = "") -> None:
        if text := sanitize_text(text):
            self._is_mid_line = not text.endswith("\n")
            self._output.write(f"{color}{text}{RESET}" if color and self._use_color else text, ending="")
            self._output.flush()

    def print_line(self, text: str = "", color: str = "") -> None:
        """Print `text` on a line of its own."""
        self.write("\n" * self._is_mid_line + f"{text}\n", color)

    def print_note(self, text: str) -> None:
        """Print `text` dimmed."""
        self.print_line(text, DIM)

    def print_error(self, text: str) -> None:
        """Print `text` in red."""
        self.print_line(text, RED)

    def print_frame(self, frame: ActivityFrame) -> None:
        """Print the line or the text for `frame`, if it has one."""
        match frame.typed_data:
            case str(text) if frame.phase == "token":
                self.write(text)
            case ToolStartData(arguments=arguments):
                self.print_note(
                    f"· {frame.target} {frame.op} {truncate_text(format_json(arguments), MAX_ARGUMENT_BYTES)}"
                )
            case ToolResultData(error=ErrorDetail(message=message)):
                self.print_note(f"  failed: {message}")
            case TextRetractedNotice():  # a pipe, or text that has scrolled away, cannot be erased
                self.print_note("The text above was the model's reasoning. Its reply follows.")
            case Notice():
                self.print_note(frame.summary)
            case ErrorData(code=code, message=message):
                self.print_error(f"{message} ({code})")
            case CancelledData():
                self.print_note("Stopped. /continue goes on from here.")
        if frame.is_terminal:
            self.print_line()
