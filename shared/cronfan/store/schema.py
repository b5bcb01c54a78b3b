"""Creating, upgrading and checking cronfan's tables."""

import logging
import threading
import time
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from cronfan.errors import SetupError
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store import tables
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of, is_missing_table, is_refusal

log = logging.getLogger("cronfan.store")

VERSION_TABLE = "cronfan_version"
REVISION = "0002"
"""The newest migration. Revisions are numbered, so that they compare without loading Alembic."""
# Alembic keeps the running migration in module globals.
_ONE_AT_A_TIME = threading.Lock()
# While a migration waits for a table, its other users wait behind it, so it soon gives up and tries again.
# The first waits end before PostgreSQL looks for a deadlock, after 1 s, and could pick a handler as the victim.
_FIRST_TABLE_WAIT_SECONDS = 0.1
# Longer than that second, after which PostgreSQL also cancels an autovacuum that is in the way.
_LONGEST_TABLE_WAIT_SECONDS = 1.5


def include_name(name: str | None, type_: str, parent_names: object = None) -> bool:
    """For `context.configure(include_name=...)` in an app's Alembic env.py, so that it leaves cronfan's tables be."""
    return not (type_ == "table" and name is not None and name.startswith("cronfan_"))


def revision(database: Database) -> str | None:
    try:
        with database.read() as tx:
            return next((str(row[0]) for row in tx.rows(f"SELECT version_num FROM {VERSION_TABLE}")), None)
    except DBAPIError as error:
        if is_missing_table(error):
            return None
        raise


def check(database: Database) -> None:
    """A newer schema passes: during an upgrade, old processes go on running on the new tables."""
    found = revision(database)
    if found is None or found < REVISION:
        problem = "has no cronfan tables" if found is None else f"is at cronfan's revision {found}, not {REVISION}"
        raise SetupError(f"The database {problem}: run `cronfan migrate`")


def empty(database: Database) -> None:
    """Forget all jobs and their work, as between two tests."""
    with database.write() as tx:
        for table in tables.metadata.sorted_tables:
            if table is not tables.leader:
                tx.execute(table.delete())


def wait_until_ready(database: Database, stop: threading.Event) -> None:
    """For a service's start: wait for a database that is down, but fail on what waiting cannot mend."""
    keep_trying(
        lambda: check(database),
        "reach the database",
        ThrottledLog(log),
        stop,
        only_if=lambda error: isinstance(error, DBAPIError) and not is_refusal(error),
    )


def migrate(database: Database) -> str | None:
    """Bring the tables up to date, and return the revision that they had."""
    from alembic import command
    from alembic.config import Config

    before = revision(database)
    if before is not None and before >= REVISION:
        return before
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    table_wait = _FIRST_TABLE_WAIT_SECONDS
    while True:
        try:
            with _ONE_AT_A_TIME, database.migration(table_wait) as tx:
                config.attributes["connection"] = tx.connection
                command.upgrade(config, "head")
            return before
        except DBAPIError as error:
            if fault_of(error) not in (Fault.LOCK_TIMEOUT, Fault.CONFLICT):
                raise
        if table_wait == _LONGEST_TABLE_WAIT_SECONDS:
            log.warning("An open transaction holds one of cronfan's tables. The migration goes on once it has ended")
        time.sleep(2 * table_wait)
        table_wait = min(2 * table_wait, _LONGEST_TABLE_WAIT_SECONDS)
