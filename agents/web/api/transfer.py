"""Routes that import an uploaded file and export the caller's data."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Annotated

import msgspec
from django.db import close_old_connections
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header
from ninja import Field, File, Query, Router, Schema, UploadedFile

from agents.core.conf import AgentSettings
from agents.dispatch.dispatcher import to_public_error
from agents.services.controls import notify_sessions_changed
from agents.services.transfer.report import ImportProgress, ImportReport
from agents.web.api.auth import AuthenticatedRequest
from agents.web.api.document import ResponseSpec
from agents.web.api.streams import Chunks, build_streaming_response
from agents.web.api.unknown_fields import check_field_names
from conversation.db.connections import call_and_release_connection
from conversation.errors import ErrorResponse, Forbidden
from conversation.models import Principal
from conversation.text import Key

if TYPE_CHECKING:
    from agents.services.transfer.importer import ImportJob

JSON_LINES = "application/x-ndjson"
CHUNK_BYTES = 2**18
ImportResponse = Annotated[
    StreamingHttpResponse, ResponseSpec(ImportProgress | ImportReport | ErrorResponse, media_type=JSON_LINES)
]

router = Router(tags=["import and export"])
# One thread interleaves the steps of all imports, so that many imports slow running turns no more than one does.
_import_executor = ThreadPoolExecutor(1, thread_name_prefix="matrix-import")


class ImportOptions(Schema):
    """The query parameters of `POST /import`."""

    target: Key | None = None
    source_user: Annotated[Key | None, Field(alias="sourceUser")] = None


@router.post("/import", operation_id="upload")
def import_file(
    request: AuthenticatedRequest, file: File[UploadedFile], params: Query[ImportOptions]
) -> ImportResponse:
    """Import the uploaded `file`. The response is JSON Lines: progress lines, then a last line with `ok`."""
    from agents.services.transfer.destination import ImportDestination
    from agents.services.transfer.importer import ImportJob

    form_fields = (name for name in (*request.POST, *request.FILES) if name != "csrfmiddlewaretoken")
    check_field_names(form_fields, ["file"], "form")
    if not AgentSettings.load().is_feature_enabled("import"):
        raise Forbidden("Import is switched off on this site.")
    destination = ImportDestination(request.auth, params.target or "")
    assert file.file
    job = ImportJob(file.file, file.name or "the file", destination, params.source_user or "")
    return _build_json_lines_response(request, _stream_import_progress(job, request.auth), {})


async def _stream_import_progress(job: ImportJob, principal: Principal) -> Chunks:
    """Run `job`, and yield a JSON line after each step, then its report or error."""
    loop, steps = asyncio.get_running_loop(), job.run_steps()
    last_line: ImportReport | ErrorResponse
    try:
        while step := await loop.run_in_executor(
            _import_executor, lambda: call_and_release_connection(next, steps, None)
        ):
            yield msgspec.json.encode(step.to_dict()) + b"\n"
        last_line = job.report.to_dict()
    except Exception as error:
        last_line = to_public_error(error).to_dict()
    notify_sessions_changed(principal)
    yield msgspec.json.encode(last_line) + b"\n"


@router.get("/export", operation_id="download")
def export_data(
    request: AuthenticatedRequest,
) -> Annotated[StreamingHttpResponse, ResponseSpec(dict, media_type=JSON_LINES)]:
    """Export the caller's sessions, memories and plans as JSON Lines."""
    from agents.services.transfer.exporter import write_export

    # Write the file first, so that a slow download holds no transaction and a failure sends no partial file.
    export_file = TemporaryFile()  # noqa: SIM115
    write_export(request.auth, export_file)
    file_name = f"matrix-{timezone.now():%Y-%m-%d}.jsonl"
    headers = {"Content-Length": export_file.tell(), "Content-Disposition": content_disposition_header(True, file_name)}
    return _build_json_lines_response(request, _read_chunks(export_file), headers)


async def _read_chunks(export_file: IO[bytes]) -> Chunks:
    """Yield the content of `export_file` and close it. Under ASGI, `FileResponse` would read it all into memory."""
    with export_file:
        export_file.seek(0)
        while chunk := await asyncio.to_thread(export_file.read, CHUNK_BYTES):
            yield chunk


def _build_json_lines_response(
    request: AuthenticatedRequest, chunks: Chunks, headers: dict[str, object]
) -> StreamingHttpResponse:
    close_old_connections()  # Otherwise this thread would hold its connection until the stream ends.
    return build_streaming_response(request, chunks, JSON_LINES, {"Cache-Control": "no-store", **headers})
