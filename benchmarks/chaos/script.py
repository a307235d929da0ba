"""The scripted model of a chaos run. Each prompt ends in a directive that specifies its tool calls and reply."""

import re
import secrets
from collections.abc import Iterator
from typing import Self

import msgspec

from agents.providers.base import ModelInput
from agents.testing.model import Call, Fail, Sleep, Step, Stop

ROOT_MOUNT = "chaos.desk"
USERNAME_PATTERN = re.compile(r"chaos-user-\d+")
TOOL_PREAMBLE = "Working."
MODEL_FAULTS = {
    "model_rate_limited": Fail("Slow down.", 429),
    "model_unavailable": Fail("Broken.", 500),
    "model_interrupted": Stop(None),
}
WORD_SECONDS = 0.03
TOOL_SECONDS = 0.3


class Directive(msgspec.Struct, frozen=True, omit_defaults=True):
    user: str
    word_count: int = 5
    tools: tuple[str, ...] = ()  # called in parallel; `prompt` is the sub-agent
    fault: str = ""  # a key of MODEL_FAULTS, which replaces the end of the reply

    @property
    def prompt(self) -> str:
        """The prompt that carries this directive."""
        return f"Directive: {msgspec.json.encode(self).decode()}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse the directive at the end of `text`, or return None."""
        match = re.search(r"Directive: (\{[^{}]*\})\Z", text)
        return msgspec.json.decode(match[1], type=cls) if match else None

    @property
    def reply_chunks(self) -> list[str]:
        """The text chunks of the final reply."""
        return [f" word{index}" for index in range(self.word_count)]

    @property
    def expected_text(self) -> str:
        """The full text of a turn that succeeds."""
        return (TOOL_PREAMBLE if self.tools else "") + "".join(self.reply_chunks)


class ModelScript:
    def __init__(self) -> None:
        self.mixed_user_inputs: list[list[str]] = []  # the users of each input that named several

    def __call__(self, model_input: ModelInput) -> Iterator[Step]:
        input_text = " ".join([model_input.system, *(entry.content for entry in model_input.entries)])
        users = set(USERNAME_PATTERN.findall(input_text))
        if len(users) > 1:
            self.mixed_user_inputs.append(sorted(users))
        last_prompt = next(entry.content for entry in reversed(model_input.entries) if entry.role == "user")
        directive = Directive.parse(last_prompt)
        if directive is None:  # an approval's outcome, a $resume, or a background job
            yield "Noted." if model_input.tools else '{"facts": []}'
        elif directive.tools and model_input.entries[-1].role != "tool":
            yield TOOL_PREAMBLE
            yield from (_build_tool_call(model_input, directive, tool) for tool in directive.tools)
        else:
            for word in directive.reply_chunks:
                yield from (word, Sleep(WORD_SECONDS))
            if directive.fault:
                yield MODEL_FAULTS[directive.fault]


def _build_tool_call(model_input: ModelInput, directive: Directive, tool: str) -> Call:
    name = next(spec.name for spec in model_input.tools if spec.name.endswith(f"__{tool}"))
    if tool == "prompt":
        return Call(name, {"prompt": Directive(directive.user, tools=("act",)).prompt})
    return Call(name, {"mark": secrets.token_hex(8), "seconds": TOOL_SECONDS})
