"""Creating, upgrading and checking cronfan's tables."""

import logging
import threading
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from cronfan.errors import SetupError
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store.db.database import Database
from cronfan.store.db.faults import is_missing_table, is_refusal

log = logging.getLogger("cronfan.store")

VERSION_TABLE = "cronfan_version"
REVISION = "0002"
"""The newest migration. Revisions are numbered, so that they compare without loading Alembic."""
# Alembic keeps the running migration in module globals.
_ONE_AT_A_TIME = threading.Lock()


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
    with _ONE_AT_A_TIME, database.migration() as tx:
        config.attributes["connection"] = tx.connection
        command.upgrade(config, "head")
    return before
