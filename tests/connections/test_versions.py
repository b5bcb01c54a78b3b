"""The oldest databases and drivers that cronfan supports."""

import sqlite3
import sys
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from cronfan.store.dialects import dialect_named
from tests.connections.kit import kinds
from tests.shipping.programs import pip, run
from tests.support.system import ROOT


@kinds("postgres", "mysql", "mariadb")
def test_the_servers_of_these_tests_are_supported(new_database, open_database, kind):
    with open_database(new_database(kind)).read() as tx:
        assert tx.dialect.version_warning(tx) is None


@pytest.mark.parametrize(
    ("name", "version", "remedy"),
    [("postgresql", "120022", "13"), ("mysql", "5.7.44-log", "8.0"), ("mysql", "10.5.29-MariaDB-0+deb11u1", "10.6")],
)
def test_an_older_server_gets_a_warning(name, version, remedy):
    old_server = SimpleNamespace(rows=lambda query: [(version,)])

    assert dialect_named(name).version_warning(old_server)[1] == f"Upgrade to {remedy} or newer."


@pytest.mark.parametrize(
    ("version", "affected"), [((3, 40, 1), True), ((3, 50, 7), False), ((3, 51, 2), True), ((3, 51, 3), False)]
)
def test_a_sqlite_with_the_wal_reset_bug_gets_a_warning(monkeypatch, version, affected):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)

    assert bool(dialect_named("sqlite").version_warning(None)) == affected


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_oldest_declared_database_libraries_pass_the_tests_of_connections(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["postgres"]
    declared += project["optional-dependencies"]["mysql"]
    floors = [
        text.partition(",")[0].replace(">=", "==")
        for text in declared
        if Requirement(text).name in ("alembic", "sqlalchemy", "psycopg", "pymysql")
    ]
    pip("install", "--target", tmp_path, *floors)

    files = [f"tests/connections/test_{name}.py" for name in ("handlers", "callers", "urls")]
    run(sys.executable, "-m", "pytest", "-q", "-m", "not long", *files, cwd=ROOT, env={"PYTHONPATH": str(tmp_path)})
