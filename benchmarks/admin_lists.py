"""Times each admin list at two table sizes, as a superuser and as staff restricted to one of ten tenants.

python -m benchmarks.admin_lists [--small 1000] [--large 1000000] [--samples 9]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.admin_rows import FIRST_ID, populate_tables
from tests.support.client import Client
from tests.support.server import Server

MAX_SLOWDOWN = 3
LIST_PATHS = [
    *(f"matrix_conversation/{name}/" for name in ("session", "request", "message", "principal", "dailyusage")),
    *(f"matrix_memory/{name}/" for name in ("memory", "plan", "accessrecord")),
    *(f"matrix_agents/{name}/" for name in ("approval", "oprecord", "event", "token", "dailybudget", "storedprofile")),
    "matrix_agents/failedjob/",
    "matrix_conversation/request/?status=error",
    "matrix_conversation/request/?feedback=unhelpful",
    f"matrix_conversation/request/?before={FIRST_ID + 900}",
]
# These pages show or read more rows as the table grows, so they are reported without a target.
REPORT_ONLY_PATHS = [
    "matrix_agents/dashboard/?window=30d",
    "matrix_conversation/request/?user=user0",
    "matrix_conversation/message/?user=user0",
]
SETTINGS = {"MATRIX_EMBEDDER": "none", "MATRIX_MODEL": "openai:unused", "OPENAI_API_KEY": "unused"}


def get_tenant(request: object) -> str:
    """Return the same tenant for every request."""
    return "tenant0"


@contextmanager
def run_populated_server(row_count: int) -> Iterator[dict[str, Client]]:
    """Run a server with `row_count` rows per table, and yield signed-in clients by username."""
    with Server(SETTINGS | {"MATRIX_TENANT": "benchmarks.admin_lists.get_tenant"}) as server:
        sql = server.database.sql
        populate_tables(
            sql, row_count, prelude="SET session_replication_role = replica;"
        )  # the foreign keys are valid, and checking them is slow
        server.create_user("superuser", superuser=True)
        server.create_user("staff", staff=True)
        sql(
            "INSERT INTO auth_user_user_permissions (user_id, permission_id) "
            "SELECT auth_user.id, auth_permission.id FROM auth_user, auth_permission WHERE username = 'staff'"
        )
        sql("VACUUM ANALYZE")
        yield {name: Client(server.url).sign_in(name) for name in ("superuser", "staff")}


def measure_page_ms(clients: list[Client], path: str, sample_count: int) -> list[float]:
    """Return each client's median latency for `path`, in milliseconds.

    Requests are interleaved, so that machine load affects all clients equally.
    """
    durations: list[list[float]] = [[] for _ in clients]
    for _ in range(sample_count + 1):
        for client, client_durations in zip(clients, durations, strict=True):
            start_time = time.perf_counter()
            page = client.get(f"{client.url}/admin/{path}").raise_for_status()
            client_durations.append((time.perf_counter() - start_time) * 1000)
            assert "mx-title" in page.text, f"{path} has no rows."
    return [statistics.median(client_durations[1:]) for client_durations in durations]


def main() -> int:
    """Print the latency table, and return 1 if a list's slowdown reaches `MAX_SLOWDOWN`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=1000)
    parser.add_argument("--large", type=int, default=1_000_000)
    parser.add_argument("--samples", type=int, default=9)
    arguments = parser.parse_args()
    worst_ratio = 0.0
    with run_populated_server(arguments.small) as small, run_populated_server(arguments.large) as large:
        print(f"| Page | As | {arguments.small:,} rows, ms | {arguments.large:,} rows, ms | Ratio |")
        print("|---|---|---|---|---|")
        for path in (*LIST_PATHS, *REPORT_ONLY_PATHS):
            for name in ["superuser"] if "failedjob" in path else small:
                small_ms, large_ms = measure_page_ms([small[name], large[name]], path, arguments.samples)
                page, ratio = path.partition("/")[2], large_ms / small_ms
                worst_ratio = max(worst_ratio, ratio if path in LIST_PATHS else 0)
                print(f"| {page} | {name} | {small_ms:.0f} | {large_ms:.0f} | {ratio:.2f} |", flush=True)
    print(f"\nThe worst list takes {worst_ratio:.2f} times as long. The target is under {MAX_SLOWDOWN}.")
    return int(worst_ratio >= MAX_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
