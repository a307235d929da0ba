"""What the environment says about the standalone site. Read before Django is set up."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, model_validator

from conversation.conf import CommaSeparated, Settings

# PostgreSQL refuses to run as root, and the account it runs as instead cannot enter root's home.
IS_ROOT = os.geteuid() == 0
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
PLATFORM_DIRECTORIES = platformdirs.PlatformDirs("matrix")


ResolvedPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Environment(Settings):
    """The site's environment variables."""

    home: ResolvedPath = Path("/var/lib/matrix") if IS_ROOT else PLATFORM_DIRECTORIES.user_data_path
    postgres_bin: ResolvedPath | None = None
    database_url: str = Field("", validation_alias="DATABASE_URL")
    database_connections: int = Field(34, ge=4)  # for ops, HTTP requests and jobs; the runtime has its own
    redis_url: str = Field("", validation_alias="REDIS_URL", pattern=r"^$|^(rediss?|unix)://")
    secret_key: str | None = Field(None, min_length=50)
    public_url: HttpUrl | None = None
    allowed_hosts: CommaSeparated[list[str]] = []
    behind_proxy: bool = False
    debug: bool = False
    log_format: Literal["json", "text"] | None = None
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)] = "INFO"

    @model_validator(mode="after")
    def require_proxy_for_https(self) -> Self:
        if self.origin.startswith("https:") and not self.behind_proxy:
            raise ValueError("an https MATRIX_PUBLIC_URL needs a proxy for TLS, and MATRIX_BEHIND_PROXY=true")
        return self

    @property
    def origin(self) -> str:
        """The public URL as a browser names it, or "" when there is none."""
        url = self.public_url
        if url is None:
            return ""
        return f"{url.scheme}://{url.host}" + ("" if url.port in (80, 443) else f":{url.port}")
