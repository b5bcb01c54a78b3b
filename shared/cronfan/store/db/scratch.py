"""A throwaway place on a database server, apart from everything else there."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy.exc import DBAPIError

from cronfan.errors import SetupError
from cronfan.settings import Settings
from cronfan.store.db.database import Database


@contextmanager
def scratch_space(settings: Settings, name: str) -> Iterator[str]:
    """The URL of a new schema (PostgreSQL) or database (MySQL), which is dropped afterwards."""
    with closing(Database(settings)) as server:
        postgresql = server.dialect.name == "postgresql"
        kind = "schema" if postgresql else "database"
        target = f"{kind} {server.engine().dialect.identifier_preparer.quote_identifier(name)}"
        if postgresql:
            options = f"{server.url.query.get('options', '')} -csearch_path={name}".strip()
            url = server.url.update_query_dict({"options": options}).render_as_string(hide_password=False)
        else:
            url = server.url.set(database=name).render_as_string(hide_password=False)
        with server.read() as tx:
            try:
                tx.rows(f"CREATE {target}")
            except DBAPIError as error:
                raise SetupError(f"Cannot create a private {kind} on this server: {error.orig}") from None
        try:
            if postgresql:
                _check_isolation(settings.model_copy(update={"database_url": url}), name)
            yield url
        finally:
            with server.read() as tx:
                tx.rows(f"DROP {target}{' CASCADE' if postgresql else ''}")


def _check_isolation(settings: Settings, name: str) -> None:
    """A pooler refuses the search path or, worse, drops it, and the tables would land among the real ones."""
    try:
        with closing(Database(settings)) as database, database.read() as tx:
            isolated = tx.rows("SELECT current_schema()")[0][0] == name
    except DBAPIError as error:
        if "startup parameter" not in str(error.orig):
            raise
        isolated = False
    if not isolated:
        raise SetupError("A private schema cannot be used through a pooler such as PgBouncer; connect to PostgreSQL")
