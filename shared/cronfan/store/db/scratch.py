"""A throwaway place for tables, on the same kind of database as cronfan's and apart from everything there."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy.exc import DBAPIError

from cronfan.errors import ConfigError, SetupError
from cronfan.settings import Settings
from cronfan.store.db.database import Database


@contextmanager
def scratch_space(settings: Settings, name: str) -> Iterator[str]:
    """The URL of a new schema, database or file, which is dropped afterwards. The name must be a plain word."""
    with closing(Database(settings)) as server:
        if server.dialect.is_file:
            with tempfile.TemporaryDirectory(prefix=name) as folder:
                yield server.url.set(database=f"{folder}/scratch.db").render_as_string()
            return
        with server.read() as tx:
            try:
                url = server.dialect.create_scratch(tx, server.url, name).render_as_string(hide_password=False)
            except DBAPIError as error:
                raise SetupError(f"Cannot create {server.dialect.scratch_title} on this server: {error.orig}") from None
        try:
            _check_arrival(settings.model_copy(update={"database_url": url}))
            yield url
        finally:
            with server.read() as tx:
                server.dialect.drop_scratch(tx, name)


def _check_arrival(settings: Settings) -> None:
    """A pooler refuses the search path, or drops it."""
    try:
        with closing(Database(settings)) as database, database.read() as tx:
            tx.rows("SELECT 1")
    except (ConfigError, DBAPIError) as error:
        if isinstance(error, DBAPIError) and "startup parameter" not in str(error.orig):
            raise
        raise SetupError(
            "A private schema cannot be used through a pooler such as PgBouncer; connect to PostgreSQL"
        ) from None
