"""Buffer one request's frames, transcript entries, state and usage until the writer commits them."""

import asyncio
from collections.abc import Callable, Sequence
from time import time
from typing import Any

import msgspec
from msgspec import UnsetType
from msgspec.structs import replace

from agents.core.prompts import Options
from conversation import frames as frame_log
from conversation.entries import Entry, ToolResult, Usage
from conversation.errors import MatrixError, OutcomeUnknown, TooLarge
from conversation.frame_data import (
    CancelledData,
    ContextRecord,
    DoneData,
    ErrorData,
    ErrorDetail,
    FrameData,
    FrameUsage,
    Kind,
    ModelOutputData,
    Phase,
    TerminalData,
    TextRetractedNotice,
    ToolResultData,
    ToolStartData,
)
from conversation.frames import ActivityFrame, get_reply_text
from conversation.log import RequestWrite
from conversation.models import Request, Role, Status
from conversation.transcript import build_message_rows

MAX_OUTPUT_CHARACTERS = 500_000
CALL_INTERRUPTED = OutcomeUnknown("Outcome unknown: the call was cut off, and may or may not have taken effect.")


class OwnershipLost(Exception):
    """Another process has taken the request over, or it was deleted."""


class FrameBuffer:
    """Numbers one request's frames, and batches them with the transcript entries of the same commit."""

    def __init__(
        self,
        request: Request,
        stored_frames: Sequence[ActivityFrame],
        schedule_write: Callable[[FrameBuffer, bool], None],
    ) -> None:
        self.request = request
        self.options = Options.from_request(request)
        self.frames = list(stored_frames)
        self.stored_frames = list(stored_frames)  # only committed frames may be sent to clients
        self.entries: list[Entry] = []
        self.usage = Usage(*(getattr(request, name) for name in Usage.__struct_fields__))
        self.ownership_lost = asyncio.get_running_loop().create_future()
        self._schedule_write = schedule_write
        self._progress_event = asyncio.Event()
        self._taken_frame_count, self._taken_entry_count = len(stored_frames), 0
        self._unsaved_usage: Usage | None = None
        self._unsaved_states: dict[str, str] = {}
        self._text_chunks: list[str] = []
        self._text_phase: Phase | None = None
        self._output_character_count = 0
        self._error_code: str | None = None
        if request.status == Status.RUNNING and len(stored_frames) == 1:
            note = self.options.note
            self.entries.append(Entry(Role.SYSTEM.value, note) if note else Entry(Role.USER.value, request.prompt))

    def add_frame(self, data: FrameData, *, immediately: bool = False, **fields: Any) -> ActivityFrame:
        """Append a frame with `data`. Entries, state and usage recorded before it are stored in the same commit."""
        self._flush_text()
        self._schedule_write(self, immediately)
        return self._append_frame(data.kind, data.phase, data.to_dict(), **fields)

    def count_output(self, character_count: int) -> None:
        """Count model output, and raise TooLarge past the limit that keeps any frame within a websocket message."""
        self._output_character_count += character_count
        if self._output_character_count > MAX_OUTPUT_CHARACTERS:
            raise TooLarge(f"The reply passed {MAX_OUTPUT_CHARACTERS:,} characters.")

    def add_text(self, text: str, *, thinking: bool) -> None:
        """Add streamed text. A phase's first chunk is written at once; later ones are joined until the next write."""
        self.count_output(len(text))
        phase: Phase = "thinking" if thinking else "token"
        is_first_chunk = phase != self._text_phase
        if is_first_chunk:
            self._flush_text()
            self._text_phase = phase
        if not self._text_chunks:
            self._schedule_write(self, is_first_chunk)
        self._text_chunks.append(text)

    def retract_text(self, character_count: int) -> None:
        """Remove the last `character_count` streamed characters from the reply, since they were reasoning."""
        if character_count:
            self.add_frame(
                TextRetractedNotice(character_count), summary="The model's reasoning was moved out of the reply."
            )

    def set_state(self, key: str, value: str) -> None:
        """Set the session state `key` in the next commit."""
        self._unsaved_states[key] = value

    def add_usage(self, usage: Usage) -> None:
        """Add `usage` to the request's total, and to the next commit."""
        self.usage += usage
        self._unsaved_usage = usage + (self._unsaved_usage or Usage())

    def add_tool_result(self, start_frame: ActivityFrame, data: ToolResultData, result_text: str) -> None:
        """End a tool's span. If the model made the call, add `result_text` to the transcript as its result."""
        outputs = (frame.typed_data for frame in self.frames if frame.phase == "output")
        if any(isinstance(output, ModelOutputData) and data.call_id in output.call_ids for output in outputs):
            self.entries.append(Entry.from_parts(Role.TOOL.value, [ToolResult(data.call_id, result_text, not data.ok)]))
        span_fields = {name: getattr(start_frame, name) for name in ("span_id", "parent_span_id", "target", "op")}
        self.add_frame(data, duration_ms=_get_timestamp_ms() - start_frame.ts, **span_fields)

    def add_terminal_frame(
        self, error: MatrixError | None, context: ContextRecord | UnsetType, *, is_cancelled: bool = False
    ) -> None:
        """Add the terminal frame, after a result for each open call and a transcript entry for the partial reply.

        `context` is the input of the model call in progress, if there is one.
        """
        self._flush_text()
        finished_span_ids = {frame.span_id for frame in self.frames if frame.phase == "tool-result"}
        for start_frame in [frame for frame in self.frames if frame.phase == "tool-start"]:
            if start_frame.span_id not in finished_span_ids:
                self.add_tool_error(start_frame, CALL_INTERRUPTED)
        if partial_reply := self.get_partial_reply():
            self.entries.append(Entry(Role.ASSISTANT.value, partial_reply))
        text, usage = get_reply_text(self.frames), FrameUsage.from_usage(self.usage)
        data: TerminalData
        if error:
            data = ErrorData(context=context, text=text, usage=usage, code=error.code, message=error.message)
            self._error_code = error.code
        else:
            data = (CancelledData if is_cancelled else DoneData)(context=context, text=text, usage=usage)
        self.add_frame(data, immediately=True, duration_ms=_get_timestamp_ms() - self.frames[0].ts)

    def get_partial_reply(self) -> str:
        """Return the text that the unfinished model call has streamed."""
        self._flush_text()
        last_output_seq = max(
            (frame.seq for frame in self.frames if (frame.kind, frame.phase) == ("llm", "output")), default=0
        )
        return get_reply_text(self.frames[last_output_seq:])

    def add_tool_error(self, start_frame: ActivityFrame, error: MatrixError) -> None:
        """End a tool's span with `error`."""
        detail = ErrorDetail(error.code, error.message)
        data = ToolResultData(start_frame.get_data(ToolStartData).call_id, ok=False, error=detail)
        self.add_tool_result(start_frame, data, msgspec.json.encode({"error": detail}).decode())

    async def flush(self) -> None:
        """Wait until every frame so far is committed. Raise OwnershipLost if that can no longer happen."""
        expected_count = len(self.frames)
        self._schedule_write(self, True)
        while len(self.stored_frames) < expected_count:
            if self.ownership_lost.done():
                raise OwnershipLost
            self._progress_event.clear()
            await self._progress_event.wait()

    # The writer and the runner call the next three methods.

    def take_write(self) -> RequestWrite | None:
        """Return the changes since the previous call, or None if there is no new frame or ownership is lost."""
        self._flush_text()
        new_frames = self.frames[self._taken_frame_count :]
        if not new_frames or self.ownership_lost.done():
            return None
        write = RequestWrite(
            request_id=self.request.pk,
            first_seq=new_frames[0].seq,
            messages=build_message_rows(self.entries[self._taken_entry_count :]),
            states=self._unsaved_states,
        )
        if usage := self._unsaved_usage:
            write.input_tokens, write.output_tokens, write.cost = usage.input_tokens, usage.output_tokens, usage.cost
            write.cached_tokens, write.cache_saving = usage.cached_tokens, usage.cache_saving
        if new_frames[-1].is_terminal:
            write.final_status, write.error_code = new_frames[-1].phase, self._error_code
            write.packed_frames = frame_log.pack_frames(self.frames)
            token_delays_ms = (max(frame.ts - self.frames[0].ts, 0) for frame in self.frames if frame.phase == "token")
            write.first_token_ms = next(token_delays_ms, None)
        else:
            write.frames = list(map(frame_log.encode_frame, new_frames))
        self._taken_frame_count, self._taken_entry_count = len(self.frames), len(self.entries)
        self._unsaved_usage, self._unsaved_states = None, {}
        return write

    def mark_stored(self) -> list[ActivityFrame]:
        """Mark the frames of the last `take_write` as committed, and return them."""
        new_frames = self.frames[len(self.stored_frames) : self._taken_frame_count]
        self.stored_frames += new_frames
        self._progress_event.set()
        return new_frames

    def mark_ownership_lost(self) -> None:
        """Resolve `ownership_lost`, which stops the turn, and wake any waiting `flush`."""
        if not self.ownership_lost.done():
            self.ownership_lost.set_result(None)
        self._progress_event.set()

    def _flush_text(self) -> None:
        """Append the buffered text chunks as one frame."""
        if self._text_chunks and self._text_phase:
            self._append_frame("llm", self._text_phase, "".join(self._text_chunks))
            self._text_chunks.clear()

    def _append_frame(self, kind: Kind, phase: Phase, data: Any, **fields: Any) -> ActivityFrame:
        frame = replace(
            self.frames[0], seq=len(self.frames), ts=_get_timestamp_ms(), kind=kind, phase=phase, data=data, **fields
        )
        if self.frames[-1].is_terminal:  # a call that ignored its cancellation has returned
            raise OwnershipLost
        self.frames.append(frame)
        return frame


def _get_timestamp_ms() -> int:
    return int(time() * 1000)
