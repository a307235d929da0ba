"""Settings for mounted MCP servers."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ImportString, PositiveFloat, PositiveInt, model_validator

from conversation.conf import Settings


class McpServer(BaseModel):
    """The connection to an MCP server and the policy for its tools. docs/integrations.md explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: str | None = Field(None, pattern="^https?://.", repr=False)
    headers: dict[str, str] = Field({}, repr=False)
    command: list[str] = []
    env: dict[str, str] = Field({}, repr=False)
    cwd: Path | None = None
    credentials: ImportString[Callable[..., dict[str, str]]] | None = None
    shared: bool = False
    connections: PositiveInt = 50

    tools: list[str] | None = None
    read_only: list[str] | None = None
    trust_annotations: bool = False
    approval: bool | str = False
    timeout: PositiveFloat | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either `url`, an http or https address, or `command`, a list of words")
        if self.shared and self.credentials:
            raise ValueError("a `shared` connection cannot carry each user's `credentials`")
        return self


class MountedServer(McpServer):
    """An entry of MATRIX_MCP_SERVERS: a server, with the `purpose` and `permission` of its actor."""

    purpose: str = ""
    permission: str | None = None


class McpSettings(Settings):
    """The MCP servers to mount, keyed by mount."""

    mcp_servers: dict[str, MountedServer] = {}
