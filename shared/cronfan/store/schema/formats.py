"""Creating, upgrading and checking cronfan's tables."""

import logging
import tempfile
import threading
import time
from contextlib import closing
from functools import cache
from pathlib import Path

from sqlalchemy import column, inspect, select, table
from sqlalchemy.exc import DBAPIError

from cronfan.errors import NewerFormat, SetupError
from cronfan.model.wording import listed
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.settings import Settings
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of, is_missing_table, is_refusal
from cronfan.store.db.transaction import Tx
from cronfan.store.schema import installation, tables
from cronfan.store.types import UtcTime

log = logging.getLogger("cronfan.store")

VERSION_TABLE = "cronfan_version"
FORMAT = 3
"""That of the newest migration."""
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


def stored(database: Database) -> int | None:
    """The format of the database, or None if it has no cronfan tables."""
    try:
        with database.read() as tx:
            return _read(tx)
    except DBAPIError as error:
        if is_missing_table(error):
            return None
        raise


def check(database: Database) -> None:
    if (found := _unless_newer(stored(database))) != FORMAT:
        problem = "has no cronfan tables" if found is None else f"is in cronfan's format {found}, not {FORMAT}"
        raise SetupError(f"The database {problem}: run `cronfan migrate`")


def refuse_newer(tx: Tx) -> None:
    """For each heartbeat, since `migrate` cannot see a standby, or a process that is frozen."""
    _unless_newer(_read(tx))


def empty(database: Database) -> None:
    """Forget all jobs and their work, as between two tests."""
    with database.write() as tx:
        for each in tables.metadata.sorted_tables:
            if each is not tables.lease:
                tx.execute(each.delete())


def wait_until_ready(database: Database, stop: threading.Event) -> None:
    """For a service's start: wait for a database that is down, but fail on what waiting cannot mend."""
    keep_trying(
        lambda: check(database),
        "reach the database",
        ThrottledLog(log),
        stop,
        only_if=lambda error: isinstance(error, DBAPIError) and not is_refusal(error),
    )


def migrate(database: Database) -> int | None:
    """Bring the tables up to date, and return the format that they had."""
    from alembic import command
    from alembic.config import Config

    if (before := _unless_newer(stored(database))) == FORMAT:
        return before
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    table_wait = _FIRST_TABLE_WAIT_SECONDS
    while True:
        try:
            with _ONE_AT_A_TIME, database.migration(table_wait) as tx:
                _refuse_beside_old_processes(tx)
                config.attributes["connection"] = tx.connection
                command.upgrade(config, "head")
                # Earlier formats made keys from the workers' namespace. Unless it is set here, the first worker says.
                if before is not None and "namespace" in database.settings.model_fields_set:
                    installation.key_prefix(tx, database.settings.namespace)
            return before
        except DBAPIError as error:
            if fault_of(error) not in (Fault.LOCK_TIMEOUT, Fault.CONFLICT):
                raise
        if table_wait == _LONGEST_TABLE_WAIT_SECONDS:
            log.warning("An open transaction holds one of cronfan's tables. The migration goes on once it has ended")
        time.sleep(2 * table_wait)
        table_wait = min(2 * table_wait, _LONGEST_TABLE_WAIT_SECONDS)


def _read(tx: Tx) -> int | None:
    """Alembic's revision is the format's number, as `0002` or as `#3`."""
    return next((int(row[0].lstrip("#")) for row in tx.rows(f"SELECT version_num FROM {VERSION_TABLE}")), None)


def _unless_newer(found: int | None) -> int | None:
    if found is not None and found > FORMAT:
        raise NewerFormat(
            f"The database is in cronfan's format {found}, and this release has {FORMAT}: upgrade cronfan"
        )
    return found


def _refuse_beside_old_processes(tx: Tx) -> None:
    """Formats 1 and 2 list their processes in these two tables."""
    has_table, names = inspect(tx.connection).has_table, []
    if has_table("cronfan_leader"):
        lease = table("cronfan_leader", column("name"), column("expires_at", UtcTime))
        names += [f"the scheduler {name}" for name, until in tx.execute(select(lease)) if until and until > tx.now]
    if has_table("cronfan_workers"):
        workers = table("cronfan_workers", column("name"), column("heartbeat_at", UtcTime), column("lease_seconds"))
        living = (row for row in tx.execute(select(workers)) if (tx.now - row[1]).total_seconds() <= row[2])
        names += sorted(f"the worker {row.name}" for row in living)
    if names:
        raise SetupError(
            f"An earlier release still runs on this database: {listed(names)}. Stop its schedulers and workers, "
            "and migrate again. One that was killed counts until its lease has ended"
        )


@cache
def new_sqlite_file() -> bytes:
    """A database that has just been migrated. A test that starts from a copy saves the time of the migrations."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cronfan.db")
        with closing(Database(Settings.model_construct(database_url=f"sqlite:///{path}"), create=True)) as database:
            migrate(database)
        return path.read_bytes()
