from django.db import connection

from conversation.db.connections import execute_sql
from tests.support.postgres import execute_statement, get_server_url


def test_a_pool_full_of_dead_connections_serves_the_next_query(transactional_db):
    connection.close()
    idle = [connection.pool.getconn() for _ in range(12)]
    pids = [idle_connection.info.backend_pid for idle_connection in idle]
    for idle_connection in idle:
        connection.pool.putconn(idle_connection)
    execute_statement(get_server_url(), "SELECT pg_terminate_backend(pid, 5000) FROM unnest(%s::int[]) AS pid", [pids])

    assert execute_sql("SELECT pg_backend_pid()")[0][0] not in pids
