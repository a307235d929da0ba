"""Splits a client's messages into turns, each with a fingerprint of the conversation up to its prompt."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from time import time_ns

import msgspec

from conversation.entries import Entry
from conversation.models import Role

WHITESPACE = " \t\r\n"  # Ignored when replies are compared, because clients trim them.
_REMOVE_WHITESPACE = str.maketrans("", "", WHITESPACE)


@dataclass(slots=True)
class Turn:
    """A prompt and the entries that follow it, as the client sent them."""

    key_prefix: str  # The prefix of the key of every request for this turn. It contains the fingerprint.
    entries: list[Entry]

    @property
    def normalized_reply(self) -> str:
        """The text after the prompt, without whitespace."""
        return "".join(entry.content for entry in self.entries[1:]).translate(_REMOVE_WHITESPACE)

    def generate_request_key(self) -> str:
        """Return a new request key: `key_prefix`, a timestamp and a random number.

        The suffix has only digits, so an index finds the latest request with a prefix under any collation.
        """
        return f"{self.key_prefix}{time_ns() // 1000}{secrets.randbelow(10**6):06}"


def split_into_turns(entries: Iterable[Entry], *fingerprint_inputs: object) -> list[Turn]:
    """Split `entries` into turns. Conversations with different `fingerprint_inputs` share no key prefix."""
    fingerprint = hashlib.sha256(msgspec.json.encode(fingerprint_inputs))
    turns: list[Turn] = []
    for entry in entries:
        if turns and entry.role != Role.USER:
            turns[-1].entries.append(entry)
            continue
        fingerprint.update(
            msgspec.json.encode([turns[-1].normalized_reply if turns else "", entry.role, entry.content])
        )
        turns.append(Turn(f"chatcmpl-{fingerprint.hexdigest()[:32]}-", [entry]))
    return turns
