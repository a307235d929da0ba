"""The environment variables that configure the Hugging Face Hub client."""

import os

from conversation.huggingface import configure_hub_client


def test_only_a_timeout_that_overflows_poll_is_lowered(monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "300")
    configure_hub_client()
    assert 300 < int(os.environ["HF_HUB_ETAG_TIMEOUT"]) < 2**31 / 1000
    assert os.environ["HF_HUB_DOWNLOAD_TIMEOUT"] == "300"
