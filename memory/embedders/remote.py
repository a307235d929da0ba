"""An embedder that calls an HTTP API."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from conversation.errors import Invalid, Unavailable
from conversation.redaction import redact_keys
from memory.embedders.base import Embedder

if TYPE_CHECKING:
    from openai import OpenAI

BATCH_TIMEOUT_SECONDS = 20


class RemoteEmbedder(Embedder):
    """Calls an OpenAI-compatible `/embeddings` endpoint."""

    batch_size = 64
    query_threads = 16
    bulk_threads = 4

    def __init__(self, name: str, url: str | None, key: str | None) -> None:
        super().__init__(name)
        self._url = url or os.environ.get("OPENAI_BASE_URL")
        # Never send OPENAI_API_KEY to the server at MATRIX_EMBEDDER_URL.
        self._key = (key or ("" if url else os.environ.get("OPENAI_API_KEY", ""))).strip()
        if not self._url and not self._key:
            raise Invalid(f"MATRIX_EMBEDDER={name} needs OPENAI_API_KEY or MATRIX_EMBEDDER_URL.")

    @cached_property
    def _client(self) -> OpenAI:
        from openai import OpenAI

        # No retries: the background job retries, without blocking a request.
        return OpenAI(base_url=self._url, api_key=self._key or "unused", max_retries=0)

    def prepare(self) -> None:
        self._client.embeddings  # noqa: B018 - the SDK import would exceed the first query's timeout

    def vectors(self, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        from openai import APIConnectionError, APIStatusError

        # The SDK's errors are logged and stored, and they or their causes may contain the API key.
        try:
            response = self._client.embeddings.create(
                model=self.name.removeprefix("openai:"),
                input=list(texts),
                timeout=self.timeout_seconds if query else BATCH_TIMEOUT_SECONDS,
            )
        except APIStatusError as error:
            detail = "Check the key." if error.status_code == 401 else redact_keys(error.message, self._key)
            raise Unavailable(f"The embedding server answered {error.status_code}. {detail}") from None
        except APIConnectionError as error:
            raise Unavailable(f"The embedding server did not answer: {type(error.__cause__).__name__}.") from None
        return [item.embedding for item in sorted(response.data, key=lambda item: item.index or 0)]
