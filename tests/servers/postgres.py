"""A private PostgreSQL, and copies of it."""

import secrets
import signal
from pathlib import Path
from types import MappingProxyType
from urllib.parse import urlsplit

import psycopg
from psycopg import sql

from .ports import HOST, with_port
from .programs import conda_environment, on_machine
from .proxy import Proxy
from .server import Server

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "max_connections": 300,
    # Keeps shared memory out of /dev/shm, where a killed server would leave it.
    "dynamic_shared_memory_type": "mmap",
    "min_dynamic_shared_memory": "32MB",
    # A standby that was left behind can still catch up, and tries again soon.
    "wal_keep_size": "256MB",
    "wal_retrieve_retry_interval": "100ms",
}


class Postgres(Server):
    """`settings` are extra server parameters, by name."""

    NO_FLUSH = MappingProxyType({"fsync": "off", "full_page_writes": "off"})
    refuses_root = True
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    abort_signal = signal.SIGQUIT  # as quick as SIGKILL, and frees its System V memory

    def __init__(self, settings=None):
        self._programs = _find_programs()
        super().__init__()
        self.user = "cronfan"
        self.password = secrets.token_hex(12)
        self._settings = {**_SETTINGS, **(settings or {})}

    def create_database(self, like=None):
        """`like` is the URL of a database to copy."""
        name, template = f"test_{secrets.token_hex(6)}", urlsplit(like).path.lstrip("/") if like else "template1"
        self._execute(sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(sql.Identifier(name), sql.Identifier(template)))
        return self._url(name)

    def drop_database(self, url):
        name = urlsplit(url).path.lstrip("/")
        self._execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))

    def rewrite(self, url):
        """The same database on this server, given its URL on a copy or on the original."""
        return with_port(url, self.port)

    def set_read_only(self, read_only):
        """Refuse writes, also on open connections, as a provider does when the disk is nearly full."""
        self._execute(sql.SQL("ALTER SYSTEM SET default_transaction_read_only = {}").format(read_only))
        self._execute("SELECT pg_reload_conf()")
        wanted = "on" if read_only else "off"
        self._wait_for(lambda: self._execute("SHOW default_transaction_read_only") == wanted, "reload its settings")

    def copy(self):
        """A server that holds what this one holds when `with` is entered, like a restored backup."""
        return Copy(self)

    def standby(self):
        """A read-only server that follows this one from when `with` is entered."""
        return Standby(self)

    def _url(self, name):
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True, connect_timeout=30) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    def _prepare(self):
        self._run(
            self._programs / "initdb",
            "--pgdata=data",
            f"--username={self.user}",
            f"--pwfile={self._write('password', self.password)}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",  # only initdb's own flush
        )

    def _command(self):
        options = [f"--{name}={value}" for name, value in (self._settings | {"port": self.port}).items()]
        return [self._programs / "postgres", "-D", self.folder / "data", *options]

    def _is_ready(self):
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


class Copy(Postgres):
    def __init__(self, original):
        super().__init__(original._settings)
        self.user, self.password, self._original = original.user, original.password, original

    def _prepare(self):
        self._back_up(self._original._url("postgres"))

    def _back_up(self, url, *options):
        program = self._programs / "pg_basebackup"
        self._run(program, f"--dbname={url}", "--pgdata=data", "--checkpoint=fast", "--no-sync", *options)


class Standby(Copy):
    def __init__(self, primary):
        super().__init__(primary)
        self._stream = Proxy(primary.port)

    def lag(self):
        """Receive nothing more until `catch_up`."""
        self._stream.stop()

    def catch_up(self):
        """Wait until everything that the primary has committed so far is visible here."""
        self._stream.start()
        position = self._original._execute("SELECT pg_current_wal_flush_lsn()")
        replayed = sql.SQL("SELECT pg_last_wal_replay_lsn() >= {}::pg_lsn").format(position)
        self._wait_for(lambda: self._execute(replayed), "catch up")

    def promote(self):
        """Accept writes, on top of what was received. The primary is left as it is."""
        self._execute("SELECT pg_promote(wait => false)")
        self._wait_for(lambda: self._execute("SELECT NOT pg_is_in_recovery()"), "become the primary")
        self._stream.stop()

    def close(self):
        super().close()
        self._stream.close()

    def _prepare(self):
        self._back_up(self._stream.start().rewrite(self._original._url("postgres")), "--write-recovery-conf")


def _find_programs():
    if initdb := on_machine("initdb"):
        return initdb.resolve().parent
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    return conda_environment("postgresql") / "bin"
