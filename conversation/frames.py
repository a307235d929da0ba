"""The `ActivityFrame` type, its stored encodings, and the queries that read frames."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from pydantic import Field

from conversation.db.prepared import execute_prepared
from conversation.frame_data import AcceptedData, FrameData, Kind, Notice, Phase, TextRetractedNotice, decode_data
from conversation.models import Request

TERMINAL_PHASES = frozenset({"done", "error", "cancelled"})


class ActivityFrame(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True, frozen=True):
    request_id: str = ""
    seq: int
    ts: int
    source: str = ""
    kind: Kind
    phase: Phase
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    session_id: str = ""
    resume_id: str = ""
    principal_id: str = ""
    summary: str = ""
    target: str = ""
    op: str = ""
    data: Any = None  # plain JSON; `typed_data` and `get_data` return it as a struct
    duration_ms: int | None = None

    @property
    def is_terminal(self) -> bool:
        return self.phase in TERMINAL_PHASES

    @property
    def typed_data(self) -> FrameData | str:
        """`data`, decoded to the type that `frame_data.DATA_TYPES` gives for `kind` and `phase`."""
        return decode_data(self.kind, self.phase, self.data)

    @property
    def notice(self) -> Notice | None:
        """The decoded notice of a `system` `output` frame, or None for any other frame."""
        return self.get_data(Notice) if self.kind == "system" and self.phase == "output" else None

    def get_data[Data](self, data_type: type[Data]) -> Data:
        """Return `typed_data`. Raise TypeError if it is not an instance of `data_type`."""
        if not isinstance(data := self.typed_data, data_type):
            raise TypeError(f"A {self.kind} {self.phase} frame has {type(data).__name__}, not {data_type.__name__}.")
        return data

    def to_dict(self) -> dict[str, Any]:
        """Return the frame in the wire format."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


Seq = Annotated[int, Field(ge=-1, lt=2**31)]  # as a cursor; -1 is before the first frame

_SHARED_FIELDS = ("request_id", "source", "trace_id", "session_id", "resume_id", "principal_id")
_BLANK_SHARED_FIELDS = dict.fromkeys(_SHARED_FIELDS, "")
_decode_frames = msgspec.json.Decoder(list[ActivityFrame]).decode


def build_accepted_frame(request: Request) -> ActivityFrame:
    """Build frame 0 from `request`. It is derived from the request's row, so it needs no write of its own."""
    session = request.session
    return ActivityFrame(
        request_id=request.key,
        seq=0,
        ts=int(request.created_at.timestamp() * 1000),
        source=session.target_key,
        kind="prompt",
        phase="accepted",
        trace_id=request.trace_id,
        span_id=request.span_id,
        parent_span_id=request.parent_span_id,
        session_id=session.key,
        resume_id=request.resume_id,
        principal_id=str(request.principal_id),
        data=AcceptedData(request.prompt, session.target_key, session.profile_key, request.origin).to_dict(),
    )


def encode_frame(frame: ActivityFrame) -> str:
    """Return the stored JSON of `frame`, which omits the fields that it shares with frame 0."""
    return msgspec.json.encode(replace(frame, **_BLANK_SHARED_FIELDS)).decode()


class _PackedFrames(msgspec.Struct, array_like=True):
    """The stored frames of an ended request. Token frames differ only in text and time, so only those are stored."""

    others: list[ActivityFrame]
    text: str
    lengths: list[int]
    gaps_ms: list[int]  # since the previous frame


def pack_frames(frames: Sequence[ActivityFrame]) -> bytes:
    """Compress the `frames` of an ended request, which start with frame 0, into one value."""
    tokens = [(previous, frame) for previous, frame in pairwise(frames) if frame.phase == "token"]
    packed = _PackedFrames(
        [replace(frame, **_BLANK_SHARED_FIELDS) for frame in frames[1:] if frame.phase != "token"],
        "".join(frame.data for _, frame in tokens),
        [len(frame.data) for _, frame in tokens],
        [frame.ts - previous.ts for previous, frame in tokens],
    )
    return zlib.compress(msgspec.json.encode(packed))


def _unpack_frames(accepted: ActivityFrame, value: bytes) -> list[ActivityFrame]:
    packed = msgspec.json.decode(zlib.decompress(value), type=_PackedFrames)
    others = {frame.seq: frame for frame in packed.others}
    texts = (packed.text[start:stop] for start, stop in pairwise(accumulate(packed.lengths, initial=0)))
    gaps, frames = iter(packed.gaps_ms), [accepted]
    for seq in range(1, 1 + len(others) + len(packed.lengths)):
        frames.append(
            others.get(seq)
            or replace(accepted, seq=seq, ts=frames[-1].ts + next(gaps), kind="llm", phase="token", data=next(texts))
        )
    return frames


def get_reply_text(frames: Iterable[ActivityFrame]) -> str:
    """Return the tokens joined, without those that a notice retracted."""
    chunks: list[str] = []
    for frame in frames:
        if frame.phase == "token":
            chunks.append(frame.data)
        elif isinstance(notice := frame.notice, TextRetractedNotice):
            chunks = ["".join(chunks)[: -notice.characters]]
    return "".join(chunks)


# One statement, so that a request which ends concurrently is read either as rows or as packed.
_READ_FRAMES = """
    SELECT request.id, request.packed_frames, (
        SELECT string_agg(body, ',' ORDER BY seq) FROM matrix_conversation_framerow
        WHERE request_id = request.id AND seq > cursors.after
    )
    FROM unnest(%s::bigint[], %s::bigint[]) AS cursors (id, after)
    JOIN matrix_conversation_request AS request USING (id)
"""


def read_frames_after(cursors: Mapping[int, tuple[ActivityFrame, int]]) -> dict[int, list[ActivityFrame]]:
    """Return, by request id, the frames after each cursor. The terminal frame is included even if it is earlier.

    `cursors` maps a request id to its frame 0 and a `seq`. Deleted requests are omitted.
    """
    frames_by_request = {}
    for request_id, packed, rows in execute_prepared(
        _READ_FRAMES, [list(cursors), [after for _, after in cursors.values()]]
    ):
        accepted, after = cursors[request_id]
        shared_fields = {name: getattr(accepted, name) for name in _SHARED_FIELDS}
        stored_frames = _unpack_frames(accepted, packed) if packed else [accepted, *_decode_frames(f"[{rows or ''}]")]
        frames_by_request[request_id] = [
            replace(frame, **shared_fields) for frame in stored_frames if frame.seq > after or frame.is_terminal
        ]
    return frames_by_request


def read_frames_by_request(requests: Sequence[Request]) -> dict[int, list[ActivityFrame]]:
    """Return all frames of `requests`, by request id."""
    return read_frames_after({request.pk: (build_accepted_frame(request), -1) for request in requests})


def read_frames(request: Request, after: int = -1) -> list[ActivityFrame]:
    """Return the frames of `request` whose `seq` is greater than `after`."""
    frames_by_request = read_frames_after({request.pk: (build_accepted_frame(request), after)})
    return [frame for frame in frames_by_request.get(request.pk, []) if frame.seq > after]
