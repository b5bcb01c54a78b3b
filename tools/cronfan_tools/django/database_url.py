"""Django's settings for a database, as the URL with which cronfan's services connect to it."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import URL

from cronfan.errors import ConfigError

# Django reads these itself. It gives all other options to libpq.
_NOT_FOR_LIBPQ = {"assume_role", "context", "cursor_factory", "isolation_level", "pool", "server_side_binding"}
_MYSQL_FILES = ("ca", "cert", "key")


def database_url(vendor: str, settings: Mapping[str, Any]) -> URL:
    name, host, options = str(settings["NAME"] or ""), settings["HOST"] or "", settings["OPTIONS"]
    if vendor == "sqlite":
        return URL.create("sqlite", database=name)
    if vendor == "postgresql":
        query = {key: str(value) for key, value in options.items() if key not in _NOT_FOR_LIBPQ}
        if role := options.get("assume_role"):
            query["options"] = f"{query.get('options', '')} -crole={role}".lstrip()
        socket_parameter = "host"
    elif vendor == "mysql":
        query = {key: str(options[key]) for key in ("read_default_file", "ssl_mode", "unix_socket") if key in options}
        query |= {f"ssl_{key}": str(path) for key, path in (options.get("ssl") or {}).items() if key in _MYSQL_FILES}
        socket_parameter = "unix_socket"
    else:
        raise ConfigError(f"cronfan runs on PostgreSQL, MySQL, MariaDB and SQLite, but Django's database is {vendor}")
    if host.startswith("/"):
        query[socket_parameter], host = host, ""
    user, password, port = (settings[key] or None for key in ("USER", "PASSWORD", "PORT"))
    return URL.create(vendor, user, password, host or None, port and int(port), name or None, query)
