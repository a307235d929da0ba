"""Converts a request's frames, and Matrix's errors, to OpenAI's response formats."""

from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

import msgspec
from django.http import HttpResponse, JsonResponse

from agents.services.routing import get_awaited_approval_ids
from agents.services.streaming import follow_batches
from agents.web.api.streams import Chunks
from conversation.errors import MatrixError
from conversation.frame_data import CancelledData, ErrorData, ModelOutputData, TerminalData, TextRetractedNotice
from conversation.frames import ActivityFrame
from conversation.models import Request

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# Any other error code of a turn is a model failure, which has status 502.
STATUS_BY_ERROR_CODE = {
    "too_large": 400,
    "context_overflow": 400,
    "forbidden": 403,
    "cancelled": 409,
    "budget_exceeded": 429,
    "model_rate_limited": 429,
    "step_limit": 500,
    "internal": 500,
    "interrupted": 503,
}
DELTA_FIELDS = {"token": "content", "thinking": "reasoning_content"}


def _build_error_body(status: int, code: str, message: str) -> dict[str, Any]:
    error_type = ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message, "type": error_type, "param": None, "code": code}}


def build_openai_error_response(error: MatrixError) -> HttpResponse:
    """Return `error` as a JSON response in OpenAI's error format."""
    return JsonResponse(_build_error_body(error.status, error.code, error.message), status=error.status)


class CompletionEncoder:
    """Follows the frames of one request, and encodes them as a chat completion."""

    def __init__(self, request: Request, model: str) -> None:
        self._request = request
        self._common_fields = {"id": request.key, "created": int(request.created_at.timestamp()), "model": model}
        self._frames: list[ActivityFrame] = []

    async def build_response(self) -> HttpResponse:
        """Wait for the turn to end, and return the whole completion or its error."""
        async with aclosing(follow_batches(self._request)) as batches:
            async for batch in batches:
                self._frames += batch
        if failure := self._get_failure():
            # Prevent the SDKs' automatic retry, because the turn's tools may already have run.
            return JsonResponse(_build_error_body(*failure), status=failure[0], headers={"X-Should-Retry": "false"})
        message = {"role": "assistant", "content": self._frames[-1].get_data(TerminalData).text, "refusal": None}
        if thinking := "".join(frame.data for frame in self._frames if frame.phase == "thinking"):
            message["reasoning_content"] = thinking
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._get_finish_reason()}
        completion = {
            "object": "chat.completion",
            "choices": [choice],
            "usage": self._build_usage(),
            "matrix": self._build_matrix_extension(),
        }
        return JsonResponse(self._common_fields | completion)

    async def stream_events(self, *, include_usage: bool) -> Chunks:
        """Yield the completion's chunks as server-sent events, or a keep-alive comment when idle."""
        async with aclosing(follow_batches(self._request)) as batches:
            async for batch in batches:
                self._frames += batch
                events = [event for frame in batch for event in self._encode_frame(frame, include_usage)]
                if events or not batch:
                    yield b"".join(b"data: %s\n\n" % event for event in events) or b": keep-alive\n\n"

    def _encode_frame(self, frame: ActivityFrame, include_usage: bool) -> Iterator[bytes]:
        """Yield the data of each event that `frame` produces."""
        if frame.phase == "accepted":
            yield self._encode_delta({"role": "assistant", "content": ""})
        elif frame.phase in DELTA_FIELDS:
            yield self._encode_delta({DELTA_FIELDS[frame.phase]: frame.data})
        elif isinstance(frame.notice, TextRetractedNotice):
            # The protocol cannot retract text, so the reply starts a new paragraph.
            yield self._encode_delta({"content": "\n\n"})
        elif frame.is_terminal and (failure := self._get_failure()):
            yield msgspec.json.encode(_build_error_body(*failure))
        elif frame.is_terminal:
            yield self._encode_delta({}, self._get_finish_reason(), matrix=self._build_matrix_extension())
            if include_usage:
                yield self._encode_chunk(choices=[], usage=self._build_usage())
            yield b"[DONE]"

    def _encode_delta(self, delta: dict[str, str], finish_reason: str | None = None, **fields: Any) -> bytes:
        return self._encode_chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}], **fields)

    def _encode_chunk(self, **fields: Any) -> bytes:
        return msgspec.json.encode({**self._common_fields, "object": "chat.completion.chunk", **fields})

    def _get_failure(self) -> tuple[int, str, str] | None:
        """Return the HTTP status, error code and message if the turn failed or was cancelled."""
        match self._frames[-1].typed_data:
            case ErrorData(code=code, message=message):
                return STATUS_BY_ERROR_CODE.get(code, 502), code, message
            case CancelledData():
                return STATUS_BY_ERROR_CODE["cancelled"], "cancelled", "The reply was cancelled."
        return None

    def _get_finish_reason(self) -> str:
        outputs = [frame for frame in self._frames if (frame.kind, frame.phase) == ("llm", "output")]
        return "length" if outputs and outputs[-1].get_data(ModelOutputData).truncated else "stop"

    def _build_usage(self) -> dict[str, Any]:
        usage = self._frames[-1].get_data(TerminalData).usage.to_usage()
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }

    def _build_matrix_extension(self) -> dict[str, Any]:
        """Return the value of `matrix`, the field that Matrix adds to OpenAI's format."""
        first_frame = self._frames[0]
        return {
            "sessionId": first_frame.session_id,
            "traceId": first_frame.trace_id,
            "approvalIds": get_awaited_approval_ids(self._frames),
        }
