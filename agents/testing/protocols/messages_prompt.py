"""A Messages request as a sequence of blocks, which thinking signatures and the prompt cache both cover."""

from collections.abc import Iterator
from dataclasses import dataclass

from agents.testing.protocols.base import Json, Refusal, compute_digest, get_blocks, omit_keys

THINKING_TYPES = ("thinking", "redacted_thinking")


@dataclass(frozen=True)
class Block:
    path: str  # as error messages give it, such as "messages.1.content.0"
    role: str  # "tools" for a tool definition
    value: Json

    @property
    def is_thinking(self) -> bool:
        return self.value.get("type") in THINKING_TYPES

    @property
    def marker_count(self) -> int:
        """The number of `cache_control` markers on the block and on the blocks of a tool result."""
        return sum(bool(block.get("cache_control")) for block in (self.value, *get_blocks(self.value.get("content"))))

    def normalize(self) -> Json:
        """Return the block's role and content, without cache markers, null fields or string shorthand."""
        value = omit_keys(self.value, "cache_control") | {"role": self.role}
        if "content" in value:
            value["content"] = [omit_keys(block, "cache_control") for block in get_blocks(value["content"])]
        return value


def iterate_blocks(body: Json) -> Iterator[Block]:
    """Yield the blocks of `body` in prompt order: tools, system, messages."""
    for index, tool in enumerate(body.get("tools") or ()):
        yield Block(f"tools.{index}", "tools", tool)
    for index, block in enumerate(get_blocks(body.get("system") or None)):
        yield Block(f"system.{index}", "system", block)
    for message_index, message in enumerate(body["messages"]):
        for index, block in enumerate(get_blocks(message["content"])):
            yield Block(f"messages.{message_index}.content.{index}", message["role"], block)


class SignatureChain:
    """Signs and verifies thinking blocks as a conversation's blocks are appended in order.

    A signature holds a digest of all earlier blocks other than thinking, and the checksum of the previous
    thinking block. A client may therefore remove thinking from the start or the end, but not from the middle.
    """

    def __init__(self) -> None:
        self._prefix = compute_digest()
        self._previous = ""

    def append_block(self, block: Block) -> None:
        """Extend the conversation with `block`."""
        if block.is_thinking:
            self._previous = block.value["signature"].rpartition(".")[2]
        else:
            self._prefix = compute_digest(self._prefix, block.normalize())

    def sign_thinking(self, text: str) -> str:
        """Return the signature of a thinking block with `text` at the end of the conversation."""
        return _build_signature(self._prefix, self._previous, text)

    def verify_binding(self, block: Block) -> bool:
        """Return whether `block` was signed at this position. Raise `Refusal` if it is forged or edited."""
        signature = block.value.get("signature", "")
        prefix, previous, *_ = f"{signature}.".split(".")
        if signature != _build_signature(prefix, previous, block.value.get("thinking")):
            raise Refusal(f"{block.path}: Invalid `signature` in `thinking` block")
        return prefix == self._prefix and self._previous in ("", previous)


def _build_signature(prefix: str, previous: str, text: str | None) -> str:
    return f"{prefix}.{previous}.{compute_digest(prefix, previous, text)}"
