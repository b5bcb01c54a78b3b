"""A private PostgreSQL."""

import secrets
import signal
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
from psycopg import sql

from .ports import HOST
from .programs import conda_environment, on_machine
from .server import Server

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "max_connections": 300,
    # Keeps shared memory out of /dev/shm, where a killed server would leave it.
    "dynamic_shared_memory_type": "mmap",
    "min_dynamic_shared_memory": "32MB",
}


class Postgres(Server):
    """`settings` are extra server parameters, by name."""

    refuses_root = True
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    abort_signal = signal.SIGQUIT  # as quick as SIGKILL, and frees its System V memory

    def __init__(self, settings=None):
        self._programs = _find_programs()
        super().__init__()
        self.user = "cronfan"
        self.password = secrets.token_hex(12)
        self._settings = {**_SETTINGS, "port": self.port, **(settings or {})}

    def create_database(self):
        name = f"test_{secrets.token_hex(6)}"
        self._execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self._url(name)

    def drop_database(self, url):
        name = urlsplit(url).path.lstrip("/")
        self._execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))

    def _url(self, name):
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True, connect_timeout=30) as connection:
            connection.execute(statement)

    def _prepare(self):
        self._run(
            self._programs / "initdb",
            "--pgdata=data",
            f"--username={self.user}",
            f"--pwfile={self._write('password', self.password)}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",  # only initdb's own flush; the server keeps fsync on
        )

    def _command(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._programs / "postgres", "-D", self.folder / "data", *options]

    def _is_ready(self):
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


def _find_programs():
    if initdb := on_machine("initdb"):
        return initdb.resolve().parent
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    return conda_environment("postgresql") / "bin"
