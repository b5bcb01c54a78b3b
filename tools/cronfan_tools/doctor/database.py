"""The database: its driver, the login, the tables, and notifications."""

from sqlalchemy.exc import DBAPIError

from cronfan import App
from cronfan.admin.status import Status, status
from cronfan.errors import ConfigError, SetupError
from cronfan.store.db.database import Database
from cronfan.store.db.engines import MissingDriver
from cronfan.store.db.listener import hears_notifications
from cronfan.store.schema import formats
from cronfan_tools.doctor.finding import Finding

# Phrases in the drivers' errors, with their cause and fix. The first match counts.
_CAUSES = (
    (
        ("authentication failed", "no password supplied", "(1045,"),
        "The database refused the user name or password",
        "Correct the user and password in CRONFAN_DATABASE_URL. A % in a password is written %25.",
    ),
    (
        ("pg_hba.conf", "permission denied", "(1044,", "(1142,", "(1130,"),
        "The database does not let this user in",
        "Grant the user access to this database and its cronfan_* tables, from this host.",
    ),
    (
        ("does not exist", "(1049,"),
        "The server does not know a name",
        "Create the database or the user, or correct CRONFAN_DATABASE_URL.",
    ),
    (
        ("certificate", "CERTIFICATE", "SSL is required", "SSL was required"),
        "TLS with the database failed",
        "Name the server's CA in CRONFAN_DATABASE_URL, use the host name of its certificate, or turn its TLS on.",
    ),
    (
        ("not a database", "unable to open", "readonly database"),
        "The SQLite file cannot be used",
        "Point CRONFAN_DATABASE_URL at a SQLite file that this user may write, in a folder that it may write.",
    ),
)
_UNREACHABLE = ("The database cannot be reached", "Start it, or correct the host and port in CRONFAN_DATABASE_URL.")


def check_database(app: App) -> tuple[list[Finding], Status | None]:
    """Also returns the system's status, if that can be read."""
    database = app.database
    try:
        findings = [_tables(formats.stored(database))]
        dialect = database.dialect
        findings.insert(0, Finding("database", "ok", f"{dialect.title} at {dialect.place(database.url)}."))
        with database.read() as tx:
            if warning := dialect.version_warning(tx):
                findings.append(Finding("version", "warning", *warning))
        # With a single write lock, the trial would wait behind a handler.
        if dialect.concurrent_writers and not database.takes_writes():
            fix = "Point CRONFAN_DATABASE_URL at the primary, or make the database writable."
            findings.append(Finding("writes", "problem", "The database is read-only.", fix))
        elif dialect.notifies and app.settings.notify:
            findings.append(_notifications(database))
        return findings, status(app) if all(finding.level != "problem" for finding in findings) else None
    except MissingDriver:
        message = f"The driver for {database.dialect.title} is not installed."
        fix = f"Install the extra: pip install 'cronfan[{database.dialect.extra}]'"
        return [Finding("driver", "problem", message, fix)], None
    except ConfigError as error:
        return [Finding("database", "problem", str(error), "Correct CRONFAN_DATABASE_URL.")], None
    except SetupError as error:
        return [Finding("database", "problem", str(error), "Set CRONFAN_DATABASE_URL, or run `cronfan migrate`.")], None
    except DBAPIError as error:
        said = str(error.orig).strip().partition("\n")[0]
        known = ((cause, fix) for phrases, cause, fix in _CAUSES if any(phrase in said for phrase in phrases))
        cause, fix = next(known, _UNREACHABLE)
        return [Finding("database", "problem", f"{cause}: {said}", fix)], None


def _tables(found: int | None) -> Finding:
    if found is None:
        return Finding("tables", "problem", "The database has no cronfan tables.", "Run `cronfan migrate`.")
    message = f"The tables are in format {found}"
    if found < formats.FORMAT:
        return Finding("tables", "problem", f"{message}, not {formats.FORMAT}.", "Run `cronfan migrate`.")
    if found > formats.FORMAT:
        return Finding("tables", "problem", f"{message}, newer than this cronfan.", "Upgrade cronfan here too.")
    return Finding("tables", "ok", f"{message}.")


def _notifications(database: Database) -> Finding:
    if hears_notifications(database):
        return Finding("notify", "ok", "LISTEN hears notifications.")
    return Finding(
        "notify",
        "warning",
        "LISTEN hears nothing, as behind PgBouncer in transaction mode. Nothing is lost, but items wait for a poll.",
        "Connect the services straight to PostgreSQL, or set CRONFAN_NOTIFY=false.",
    )
