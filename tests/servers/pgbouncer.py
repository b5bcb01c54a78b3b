"""A private PgBouncer in transaction mode."""

import signal

from .ports import HOST, with_port
from .programs import find_program
from .server import Server


class PgBouncer(Server):
    refuses_root = True
    stop_signal = signal.SIGQUIT  # from 1.23 on, SIGTERM waits for every client to leave

    def __init__(self, postgres, *settings):
        self._program = find_program("pgbouncer")
        super().__init__()
        self._postgres, self._settings = postgres, settings

    def url_for(self, database_url):
        return with_port(database_url, self.port)

    def _prepare(self):
        self._write("users.txt", f'"{self._postgres.user}" "{self._postgres.password}"\n')
        lines = [
            "[databases]",
            f"* = host={HOST} port={self._postgres.port}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            "auth_file = users.txt",
            "pool_mode = transaction",
            "max_client_conn = 300",
            "server_login_retry = 1",
            *self._settings,
        ]
        self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def _command(self):
        return [self._program, "pgbouncer.ini"]
