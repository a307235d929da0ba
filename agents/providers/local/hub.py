"""Download files from the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agents.providers.errors import Misconfigured
from conversation.huggingface import configure_hub_client


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The files of a repository at one commit."""

    repository: str
    revision: str | None
    file_sizes: dict[str, int]  # in bytes, by file name


def fetch_snapshot(repository: str, revision: str | None = None) -> Snapshot:
    """List the files of `repository` at `revision`, by default the head of its main branch."""
    with _guard_request(repository):
        from huggingface_hub import model_info

        info = model_info(repository, revision=revision, files_metadata=True)
    return Snapshot(repository, info.sha, {file.rfilename: file.size or 0 for file in info.siblings or []})


def download_file(repository: str, filename: str, directory: Path, revision: str | None = None) -> Path:
    """Download a file into `directory` and return its path. The client locks it and renames it when complete."""
    with _guard_request(f"{repository}/{filename}"):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, filename, revision=revision, local_dir=directory))


@contextmanager
def _guard_request(resource: str) -> Iterator[None]:
    """Configure the client before it is imported, and translate its errors."""
    configure_hub_client()
    try:
        yield
    except Exception as error:  # the client's errors have no common base class
        raise Misconfigured(
            f"{resource} could not be downloaded from the Hugging Face Hub ({type(error).__name__})."
            " Check the name, the network and the free disk space, or set MATRIX_MODEL to another model.",
            code="model_download_failed",
        ) from error
