"""The load client's prompts and the mock model's replies.

Each side verifies the other through the server under test.
"""

import random
import re
from itertools import accumulate
from typing import NamedTuple, Self

REPLY_WORD_COUNT = 200
DELTAS_PER_SECOND = 50
PACED_SECONDS = REPLY_WORD_COUNT / DELTAS_PER_SECOND
SHORT_REPLY_WORD_COUNT = 50  # for long histories, so that 500 messages fit a typical context window
VARIANT_COUNT = 64
SYSTEM_PROMPT = "You are a helpful assistant in a benchmark."
TOOL_NAME = "lookup"
DIRECTIVE_PREFIX = "(order "

_DIRECTIVE_PATTERN = re.compile(re.escape(DIRECTIVE_PREFIX) + r"(\d+) (\d+) (\d+) (\d+)\)")


def _generate_vocabulary() -> list[str]:
    rng = random.Random(0)
    syllables = [first + second for first in "bcdfghlmnprstvw" for second in "aeiou"]
    return ["".join(rng.choices(syllables, k=rng.choice((2, 3, 3, 3)))) for _ in range(3000)]


_VOCABULARY = _generate_vocabulary()
_ZIPF_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_VOCABULARY) + 1)))


def generate_words(seed: int, count: int) -> list[str]:
    """Return `count` synthetic words with Zipf frequencies, as in real text, so that compression is realistic."""
    return random.Random(seed).choices(_VOCABULARY, cum_weights=_ZIPF_WEIGHTS, k=count)


def generate_sentence(seed: int) -> str:
    """Return eight synthetic words, determined by `seed`."""
    return " ".join(generate_words(seed, 8))


def _generate_reply(variant: int) -> list[str]:
    first, *rest = generate_words(
        1_000_000 + variant, REPLY_WORD_COUNT if variant < VARIANT_COUNT else SHORT_REPLY_WORD_COUNT
    )
    return [first, *(f" {word}" for word in rest)]


REPLY_CHUNKS = [_generate_reply(variant) for variant in range(2 * VARIANT_COUNT)]  # full-length, then short
REPLY_TEXTS = ["".join(reply) for reply in REPLY_CHUNKS]


class Directive(NamedTuple):
    """Instructions for the mock model, appended to a prompt."""

    reply_index: int = 0  # into REPLY_CHUNKS
    paced: int = 0
    min_previous_turns: int = 0  # with fewer turns in its input, the model replies with an error text
    tool_call_count: int = 0  # made before the reply

    def build_prompt(self, seed: int) -> str:
        """Return a generated sentence followed by this directive."""
        fields = f"{self.reply_index} {self.paced:d} {self.min_previous_turns} {self.tool_call_count}"
        return f"{generate_sentence(seed)} {DIRECTIVE_PREFIX}{fields})"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse the directive at the start of `text`, or return None."""
        match = _DIRECTIVE_PATTERN.match(text)
        return cls(*map(int, match.groups())) if match else None
