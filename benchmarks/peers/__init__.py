"""The systems that Matrix is compared with. Each runs in its own virtualenv."""

import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

APP_DIRECTORY = Path(__file__).parent
SHARED_PACKAGES = ("fastapi", "python-multipart", "uvicorn[standard]", "psycopg[binary,pool]")
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    packages: tuple[str, ...]

    def ensure_virtualenv(self) -> Path:
        """Return the path of the peer's interpreter.

        Create the virtualenv on first use, and again whenever the packages or the Python version change.
        """
        venv_directory = APP_DIRECTORY.parents[1] / f".venv-{self.name.lower()}"
        python, marker_file = (
            venv_directory / "bin" / "python",
            venv_directory / f"installed-{sysconfig.get_python_version()}",
        )
        requirements = [*self.packages, *SHARED_PACKAGES]
        if not marker_file.exists() or marker_file.read_text().split() != requirements:
            print(f"Installing {self.name} into {venv_directory.name}...", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv_directory], check=True)
            subprocess.run(
                [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *requirements], check=True
            )
            marker_file.write_text("\n".join(requirements))
        return python


PEERS = [
    Peer(
        "LangGraph",
        "langgraph_app",
        ("langgraph==1.3.6", "langchain==1.7.1", "langchain-openai==1.8.11", "langgraph-checkpoint-postgres==3.3.1"),
    ),
    Peer("Agno", "agno_app", ("agno[os]==3.3.7", "openai", "sqlalchemy[asyncio]")),
    Peer("pydantic-ai", "pydantic_ai_app", ("pydantic-ai-slim[openai]==2.85.0",)),
]
