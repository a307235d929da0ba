"""Settings for the Hugging Face Hub client, which downloads the local chat and embedding models."""

import os

# httpcore2 2.19 raises OverflowError for a connect timeout above 2**31 milliseconds.
MAX_TIMEOUT_SECONDS = 2_000_000


def configure_hub_client() -> None:
    """Disable telemetry and cap the timeouts. Call it before importing huggingface_hub, which reads them on import."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        value = os.environ.get(name, "")
        if value.isdecimal() and int(value) > MAX_TIMEOUT_SECONDS:
            os.environ[name] = str(MAX_TIMEOUT_SECONDS)
