"""A private MySQL 8 or MariaDB."""

import contextlib
import functools
import hashlib
import os
import secrets
import shutil
import subprocess
from urllib.parse import urlsplit

import pymysql

from .ports import HOST
from .programs import cached, conda_environment, find_program, on_machine
from .server import Server


class _MySQLFamily(Server):
    """Subclasses supply `_own_options` and `_initialise`. `options` are added to the server's command."""

    NO_FLUSH = (
        "--innodb-flush-method=nosync",
        "--innodb-flush-log-at-trx-commit=2",
        "--innodb-doublewrite=0",
        "--innodb-file-per-table=0",
        "--performance-schema=0",
    )

    def __init__(self, program, options):
        super().__init__()
        self._program, self._extra_options = program, options
        self.user = "cronfan"
        self.password = secrets.token_hex(12)

    def create_database(self, like=None):
        """`like` is the URL of a database to copy."""
        name = f"test_{secrets.token_hex(6)}"
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE `{name}` CHARACTER SET utf8mb4")
            if like:
                _copy_tables(cursor, urlsplit(like).path.lstrip("/"), name)
        return f"mysql://{self.user}:{self.password}@{HOST}:{self.port}/{name}"

    def drop_database(self, url):
        name = urlsplit(url).path.lstrip("/")
        with self._connect() as connection, connection.cursor() as cursor:
            # A client's open transaction would hold the DROP up for ever.
            cursor.execute("SELECT id FROM information_schema.processlist WHERE db = %s", [name])
            for (client,) in cursor.fetchall():
                with contextlib.suppress(pymysql.OperationalError):  # it has just left
                    cursor.execute("KILL %s", [client])
            cursor.execute(f"DROP DATABASE IF EXISTS `{name.replace('`', '``')}`")

    def _connect(self):
        return pymysql.connect(host=HOST, port=self.port, user=self.user, password=self.password, autocommit=True)

    def _prepare(self):
        # Making the system tables takes seconds; copying them does not.
        build = hashlib.sha256(repr([_version(self._program), self._own_options]).encode()).hexdigest()[:12]
        template = cached(f"{type(self).__name__.lower()}-data-{build}", self._initialise)
        shutil.copytree(template, self.folder / "data")
        account = f"'{self.user}'@'{HOST}'"
        self._write(
            "init.sql",
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n",
        )

    def _options(self, data):
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        return ["--no-defaults", f"--datadir={data}", f"--tmpdir={self.folder}", *as_root, *self._own_options]

    def _command(self):
        return [
            self._program,
            *self._options(self.folder / "data"),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.folder / 'socket'}",
            f"--init-file={self.folder / 'init.sql'}",
            "--skip-name-resolve",
            "--max-connections=300",
            *self._extra_options,
        ]

    def _is_ready(self):
        try:
            self._connect().close()
        except pymysql.OperationalError:
            return False
        return True


class MySQL(_MySQLFamily):
    _own_options = ("--skip-log-bin", "--loose-mysqlx=OFF", "--loose-innodb-redo-log-capacity=32M")

    def __init__(self, options=()):
        program = on_machine("mysqld")
        # MariaDB installs a mysqld too.
        if not program or "Ver 8." not in _version(program):
            program = conda_environment("mysql-server=8") / "bin" / "mysqld"
        super().__init__(program, options)

    def _initialise(self, data):
        self._run(self._program, *self._options(data), "--initialize")


class MariaDB(_MySQLFamily):
    NO_FLUSH = (*_MySQLFamily.NO_FLUSH, "--debug-no-sync")
    _own_options = ("--innodb-log-file-size=32M",)

    def __init__(self, options=()):
        super().__init__(find_program("mariadbd"), options)

    def _initialise(self, data):
        self._run(find_program("mariadb-install-db"), *self._options(data), "--skip-test-db")


def _copy_tables(cursor, source, target):
    cursor.execute(f"USE `{target}`")
    cursor.execute("SET foreign_key_checks = 0")
    cursor.execute(f"SHOW TABLES FROM `{source}`")
    for (table,) in cursor.fetchall():
        # CREATE TABLE ... LIKE would drop the foreign keys.
        cursor.execute(f"SHOW CREATE TABLE `{source}`.`{table}`")
        cursor.execute(cursor.fetchone()[1])
        cursor.execute(f"INSERT INTO `{table}` SELECT * FROM `{source}`.`{table}`")


@functools.cache
def _version(program):
    return subprocess.run([program, "--no-defaults", "--version"], capture_output=True, text=True).stdout
