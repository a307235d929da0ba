"""The `/healthz` endpoint."""

import asyncio

from django.db import Error
from django.http import HttpRequest, JsonResponse

from agents.runtime.lifecycle import get_runtime
from conversation.db.connections import execute_sql, run_in_db

DATABASE_TIMEOUT_SECONDS = 2


async def check_health(request: HttpRequest) -> JsonResponse:
    """Respond with 200 if this process could run a prompt now, and with 503 otherwise.

    Redis only speeds up delivery, so without it the response is still 200, with the status `degraded`.
    """
    try:
        is_database_up = bool(await asyncio.wait_for(run_in_db(execute_sql, "SELECT 1"), DATABASE_TIMEOUT_SECONDS))
    except Error, TimeoutError:
        is_database_up = False
    checks = {"database": is_database_up}
    if runtime := get_runtime():
        checks["turns"] = runtime.heartbeat.is_alive and not runtime.runner.work.is_draining
    is_ready = all(checks.values())
    if runtime and runtime.hub.relay.is_configured:
        checks["redis"] = runtime.hub.relay.is_healthy
    status = "ok" if all(checks.values()) else "degraded" if is_ready else "unavailable"
    return JsonResponse({"ok": is_ready, "status": status, "checks": checks}, status=200 if is_ready else 503)
