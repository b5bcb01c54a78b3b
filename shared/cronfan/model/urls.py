"""Database and broker URLs, read the way people paste them. No message here repeats a URL."""

import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from cronfan.errors import ConfigError

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "sqlite": "sqlite",
}


def database_url(text: str) -> URL:
    """The URL with the driver that cronfan uses, whichever one the text names."""
    # In JDBC a bare `ssl` asks for TLS, and SQLAlchemy would drop a parameter that has no value.
    text = re.sub(r"(?<=[?&])ssl=?(?=&[^@]*$|$)", "ssl=true", text.strip())
    try:
        url = make_url(text if text.startswith("sqlite") else _escape_password(text))
        url = url.set(drivername=_DRIVERS[url.drivername.partition("+")[0].lower()])
    except (ArgumentError, ValueError, KeyError):
        raise ConfigError(
            "CRONFAN_DATABASE_URL must look like postgresql://user:password@host/name, "
            "mysql://user:password@host/name or sqlite:///path/to/file.db"
        ) from None
    if url.drivername != "sqlite":
        return url
    if not url.database or url.database == ":memory:":
        raise ConfigError("CRONFAN_DATABASE_URL must name a SQLite file, because several processes share it")
    return url.set(database=str(Path(url.database).expanduser().absolute()))


def broker_urls(text: str) -> list[str]:
    """One URL per node, from a list separated by commas, semicolons or spaces."""
    return [_broker_url(part) for part in re.split(r"[,;\s]+(?=(?:py)?amqps?://)", text.strip(" \t\r\n,;"))]


def _broker_url(text: str) -> str:
    try:
        parts = urlsplit(_escape_password(text.removeprefix("py")))
        valid = parts.scheme in ("amqp", "amqps") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError("CRONFAN_BROKER_URL must look like amqp://user:password@host:5672/vhost, or amqps://…")
    # `amqp://host//` is how Celery spells the default vhost; pika would read it as the empty one.
    vhost = quote(parts.path[1:] or "/", safe="%")
    return parts._replace(path=f"/{vhost}").geturl()


def _escape_password(text: str) -> str:
    """Escape a password that was pasted raw, or its tail would be taken for the host and shown in errors."""
    found = re.fullmatch(r"([\w+]+://[^:/\[]*:)(.*)(@[^@]*)", text, re.DOTALL)
    if found is None or re.search(r"[?&]\w+=[^&]*$", found[2]):
        return text
    return found[1] + quote(found[2], safe="%") + found[3]
