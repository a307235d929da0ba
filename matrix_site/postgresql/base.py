"""Django's PostgreSQL backend, with a pool that recovers at once when the server restarts.

The pool's own check costs a round trip on every use, and sleeps for a second or more after each dead
connection, so a full pool times out for a minute after a restart.
"""

from typing import Any

from django.db.backends.postgresql import base

from conversation.db.connections import is_closed_by_server


class DatabaseWrapper(base.DatabaseWrapper):
    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        while self.pool and is_closed_by_server(connection):
            connection.close()
            self.pool.putconn(connection)
            connection = super().get_new_connection(conn_params)
        return connection
