"""Resolve a local model's name to a GGUF file, downloading and converting it on first use."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from agents.providers.errors import Misconfigured
from agents.providers.local.compatibility import find_incompatibility
from agents.providers.local.hub import Snapshot, download_file, fetch_snapshot
from agents.providers.local.process import build_script_command

STARTER_REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
STARTER_REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"
STARTER_FILE = "SmolLM2-360M-Instruct-Q8_0.gguf"

TENSOR_FILE = "model.safetensors"
METADATA_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
TEMPLATE_FILE = "chat_template.jinja"  # optional: older repositories keep the template in tokenizer_config.json
DISK_USAGE_RATIO = 1.55  # the 16-bit source and the 8.5-bit output, relative to the source

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*(?<!\.gguf))(/(?P<filename>\w.*\.gguf))?")


def fetch_weights(model: str, cache_directory: Path) -> Path:
    """Return the path of the GGUF file for `model`, downloading it into `cache_directory` if necessary.

    `model` is empty for the starter, a file path, or a name on the Hugging Face Hub: OWNER/REPOSITORY/FILE.gguf,
    or OWNER/REPOSITORY for safetensors weights, which are converted.
    """
    if model in ("", STARTER_REPOSITORY):
        return _fetch_converted(STARTER_REPOSITORY, cache_directory / STARTER_FILE, STARTER_REVISION)
    if (path := Path(model).expanduser()).is_file():
        return path
    if not (match := _HUB_NAME.fullmatch(model)) or ".." in path.parts:
        raise Misconfigured(
            f"{model} is neither a file nor a hub name such as OWNER/REPOSITORY or OWNER/REPOSITORY/FILE.gguf."
        )
    repository, filename = match["repository"], match["filename"]
    if not filename:
        return _fetch_converted(repository, cache_directory / f"{repository}-Q8_0.gguf")
    cached_path = cache_directory / repository / filename
    return cached_path if cached_path.exists() else download_file(repository, filename, cache_directory / repository)


def _fetch_converted(repository: str, output_path: Path, revision: str | None = None) -> Path:
    """Return `output_path`, creating it from `repository` under a lock unless it exists."""
    if output_path.exists():
        return output_path
    snapshot = fetch_snapshot(repository, revision)
    if missing := [name for name in (TENSOR_FILE, *METADATA_FILES) if name not in snapshot.file_sizes]:
        raise _build_unsupported_error(repository, f"it has no {missing[0]}")
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(output_path.with_suffix(".lock")):
            if not output_path.exists():
                source_directory = output_path.with_suffix(".sources")
                _download_sources(snapshot, source_directory)
                _convert_sources(source_directory, output_path)
    except (OSError, subprocess.CalledProcessError) as error:
        required_gigabytes = snapshot.file_sizes[TENSOR_FILE] * DISK_USAGE_RATIO / 1e9
        raise Misconfigured(
            f"{repository} could not be converted and written to {output_path.parent}."
            f" It needs {required_gigabytes:.1f} GB there; MATRIX_MODEL_CACHE selects another directory."
        ) from error
    return output_path


def _download_sources(snapshot: Snapshot, source_directory: Path) -> None:
    """Download the metadata, and then the tensors if the metadata describes a supported model."""
    for filename in (*METADATA_FILES, TEMPLATE_FILE):
        if filename in snapshot.file_sizes:
            download_file(snapshot.repository, filename, source_directory, snapshot.revision)
    if reason := find_incompatibility(source_directory):
        shutil.rmtree(source_directory)
        raise _build_unsupported_error(snapshot.repository, reason)
    megabytes = snapshot.file_sizes[TENSOR_FILE] / 1e6
    print(f"Downloading {snapshot.repository} ({megabytes:,.0f} MB, once).", file=sys.stderr)
    download_file(snapshot.repository, TENSOR_FILE, source_directory, snapshot.revision)


def _convert_sources(source_directory: Path, output_path: Path) -> None:
    """Convert in a subprocess, which releases its memory on exit. A failure keeps the sources for a retry."""
    temporary_path = source_directory / output_path.name
    subprocess.run([*build_script_command("convert.py"), source_directory, temporary_path], check=True)
    temporary_path.replace(output_path)
    shutil.rmtree(source_directory)


def _build_unsupported_error(repository: str, reason: str) -> Misconfigured:
    return Misconfigured(
        f"{repository} cannot be converted: {reason}. Matrix converts only models with SmolLM2's architecture and"
        " tokenizer. Name a GGUF file instead: local:OWNER/REPOSITORY/FILE.gguf or local:PATH."
    )
