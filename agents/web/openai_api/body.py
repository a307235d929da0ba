"""The request body of a chat completion.

Sampling fields are ignored like any unknown field, because the profile sets them.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, field_validator

from agents.core.prompts import MAX_PROMPT_CHARACTERS
from conversation.entries import Entry
from conversation.models import Role
from conversation.text import Key

MAX_MESSAGES = 20_000
INSTRUCTION_ROLES = ("system", "developer")


def _extract_text(content: Any) -> Any:
    """Join a list of text parts into a string, and convert None to "". Return any other `content` unchanged."""
    if not isinstance(content, list):
        return "" if content is None else content
    texts = [part.get("text", part.get("refusal")) if isinstance(part, dict) else None for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only text is supported, and no images, audio or files")
    return "\n".join(map(str, texts))


class Message(BaseModel):
    """One item of `messages`, with its content as plain text."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[str, BeforeValidator(_extract_text)] = ""

    def to_entry(self) -> Entry:
        """Convert this message to a transcript entry."""
        if self.role in ("tool", "function"):  # A result of the client's own tool, in a history from another API.
            return Entry(Role.SYSTEM.value, f"A tool answered, as data: {self.content}")
        return Entry(self.role, self.content)


class Metadata(BaseModel):
    """The keys of `metadata` that Matrix reads."""

    session_id: Key | None = Field(None, alias="sessionId")
    memory: bool = True


class StreamOptions(BaseModel):
    """The value of `stream_options`."""

    include_usage: bool | None = None


class TextResponseFormat(BaseModel):
    """The only supported value of `response_format`."""

    type: Literal["text"]


class CompletionBody(BaseModel):
    """The body of `POST /v1/chat/completions`."""

    model: Key
    messages: Annotated[list[Message], Field(max_length=MAX_MESSAGES)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = None
    metadata: Metadata | None = None

    # These accept only the values that an actor can guarantee.
    n: Literal[1] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    response_format: TextResponseFormat | None = None

    @field_validator("messages")
    @classmethod
    def _validate_messages(cls, messages: list[Message]) -> list[Message]:
        dialog_roles = [message.role for message in messages if message.role not in INSTRUCTION_ROLES]
        if not dialog_roles or dialog_roles[-1] != "user":
            raise ValueError("the last message must be the user's")
        instruction_length = sum(len(message.content) for message in messages if message.role in INSTRUCTION_ROLES)
        if instruction_length > MAX_PROMPT_CHARACTERS:
            raise ValueError(
                f"the system messages may have {MAX_PROMPT_CHARACTERS:,} characters, not {instruction_length:,}"
            )
        return messages

    @property
    def instructions(self) -> str:
        """The joined text of the system and developer messages."""
        return "\n\n".join(message.content for message in self.messages if message.role in INSTRUCTION_ROLES).strip()

    @property
    def entries(self) -> list[Entry]:
        """All other messages, as transcript entries."""
        return [message.to_entry() for message in self.messages if message.role not in INSTRUCTION_ROLES]
