"""The released commits that the current code must stay compatible with."""

import io
import re
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

# Add the commit of each new release. Every test in this directory runs once per entry.
RELEASED_COMMITS = ["c97e46e"]

REPOSITORY = Path(__file__).parents[2]
ARCHIVED_PATHS = (
    "agents/",
    "conversation/",
    "memory/",
    "matrix_site/",
    "templates/",
    "static/",
    "docs/",
    "tests/host/",
)


@dataclass(frozen=True)
class Release:
    directory: Path

    def read_page(self, page):
        return (self.directory / "docs" / page).read_text()

    def read_python_blocks(self, page):
        return re.findall(r"```python\n(.*?)```", self.read_page(page), re.DOTALL)


def extract_release(commit, directory):
    """Extract the source, docs and sample host project of `commit` from the git history into `directory`."""
    result = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, capture_output=True)
    assert result.returncode == 0, f"Commit {commit} must be in this clone's history: {result.stderr.decode()}"
    with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
        archive.extractall(directory, [member for member in archive if member.name.startswith(ARCHIVED_PATHS)])
    return Release(directory)
