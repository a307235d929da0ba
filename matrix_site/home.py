"""The private data directory, and the generated secret key stored in it."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured


def create_data_directory(home: Path) -> Path:
    """Create `home` if it is missing, check that it is writable, and return it."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot write to the data directory {home}: {error.strerror}. Set MATRIX_HOME to a writable one."
        ) from error
    return home


def load_secret_key(home: Path) -> str:
    """Return the secret key stored in `home`, generating it on first use."""
    path = create_data_directory(home) / "secret-key"
    if not path.exists():
        # A link appears whole and never replaces, so two first runs agree on one key.
        with tempfile.NamedTemporaryFile("w", dir=home) as temporary_file, suppress(FileExistsError):
            temporary_file.write(secrets.token_urlsafe(48))
            temporary_file.flush()
            path.hardlink_to(temporary_file.name)
    return path.read_text().strip()
