"""Django's settings for a database, as the URL with which cronfan's services connect to it."""

import os
from collections.abc import Mapping
from configparser import RawConfigParser
from typing import Any
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL

from cronfan.errors import ConfigError

# These shape only Django's own transactions, cursors and conversions.
_NOT_FOR_LIBPQ = {
    *("autocommit", "connection_factory", "context", "cursor_factory", "isolation_level", "pool"),
    *("prepare_threshold", "row_factory", "server_side_binding"),
}
_NOT_FOR_MYSQL = {
    *("auth_plugin", "autocommit", "binary_prefix", "charset", "client_flag", "collation", "compress", "conv"),
    *("cursorclass", "isolation_level", "local_infile", "max_allowed_packet", "multi_statements", "use_unicode"),
}
_FOR_MYSQL = {
    *("user", "password", "host", "port", "database", "unix_socket", "bind_address", "program_name"),
    *("connect_timeout", "read_timeout", "write_timeout", "init_command", "sql_mode"),
    *("read_default_file", "read_default_group", "ssl", "ssl_mode", "ssl_disabled", "ssl_ca", "ssl_capath"),
    *("ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher", "ssl_verify_cert", "ssl_verify_identity"),
    "ssl_check_hostname",
}
_MYSQL_SYNONYMS = {"db": "database", "passwd": "password", "ssl_password": "ssl_key_password"}


def database_url(vendor: str, settings: Mapping[str, Any]) -> URL:
    name, options = str(settings["NAME"] or ""), _given(settings["OPTIONS"])
    login = _given({key.lower(): settings[key] for key in ("USER", "PASSWORD", "HOST", "PORT")})
    if vendor == "sqlite":
        return URL.create(vendor, database=unquote(urlsplit(name).path) if name.startswith("file:") else name)
    # Where a setting is given twice, the same one wins as in Django's backend.
    if vendor == "postgresql":
        return _postgresql({"dbname": name} | options | login)
    if vendor == "mysql":
        if login.get("host", "").startswith("/"):
            login["unix_socket"] = login.pop("host")
        return _mysql({"database": name} | login | options)
    raise ConfigError(f"cronfan runs on PostgreSQL, MySQL, MariaDB and SQLite, but Django's database is {vendor}")


def _postgresql(given: dict[str, Any]) -> URL:
    query = {key: str(value) for key, value in given.items() if key not in _NOT_FOR_LIBPQ}
    if role := query.pop("assume_role", None):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"{query.get('options', '')} -crole={escaped}".lstrip()
    hosts, ports = query.get("host", "").split(","), query.get("port", "").split(",")
    if len(ports) not in (1, len(hosts)) or not all(port.strip().isdecimal() for port in ports if port):
        raise ConfigError('The PORT of DATABASES["default"] must be one number, or one for each HOST')
    host = port = None
    if len(hosts) == 1 and not hosts[0].startswith(("/", "@")):
        host, port = query.pop("host", None), query.pop("port", None)
    elif "port" in query and len(ports) == 1:
        query["port"] = ",".join(ports * len(hosts))
    return _url("postgresql", host, port, query.pop("dbname"), query)


def _mysql(given: dict[str, Any]) -> URL:
    given = _tls_of_option_file(given) | given
    if isinstance(given.get("ssl"), Mapping):
        given |= _tls_of_dict(_given(given.pop("ssl")), has_mode="ssl_mode" in given)
    elif given.get("ssl") is True:
        # Django's drivers then check no certificate, where `ssl=true` in a URL would.
        given = {"ssl_mode": "REQUIRED"} | given
    query = {}
    for written, value in given.items():
        if (name := _MYSQL_SYNONYMS.get(written, written)) in _NOT_FOR_MYSQL:
            continue
        if name not in _FOR_MYSQL or not isinstance(value, str | int | float | os.PathLike):
            instead = "Give TLS as ssl_ca, ssl_cert, ssl_key and ssl_verify_identity" if "ssl" in name else "Remove it"
            raise ConfigError(
                f'cronfan cannot connect with {written!r} in the OPTIONS of DATABASES["default"]. {instead}'
            )
        query[name] = str(value)
    if not query.get("port", "0").isdecimal():
        raise ConfigError('The PORT of DATABASES["default"] must be one number')
    return _url("mysql", query.pop("host", None), query.pop("port", None), query.pop("database"), query)


def _url(vendor: str, host: str | None, port: str | None, name: str, query: dict[str, str]) -> URL:
    password = query.pop("password", None)
    # The user may be in the driver's own files, but a URL without one would lose its password.
    user = query.pop("user", "" if password else None)
    return URL.create(vendor, user, password, host, int(port) if port else None, name or None, query)


def _tls_of_dict(ssl: dict[str, Any], *, has_mode: bool) -> dict[str, Any]:
    """As the drivers read it: any entry asks for TLS, and an authority for a check of the server's name too."""
    tls: dict[str, Any] = {}
    if ssl and not has_mode:
        tls = {"ssl_check_hostname": True} if ssl.keys() & {"ca", "capath"} else {"ssl_mode": "REQUIRED"}
    if (mode := ssl.pop("verify_mode", None)) is not None:
        tls["ssl_verify_cert"] = str(mode).lower() not in ("none", "0", "false", "no")
    return tls | {f"ssl_{key}": value for key, value in ssl.items()}


def _tls_of_option_file(given: Mapping[str, Any]) -> dict[str, Any]:
    """cronfan's driver reads the rest of that file itself, but not `ssl-mode`."""
    file, group = RawConfigParser(allow_no_value=True, strict=False), given.get("read_default_group", "client")
    file.read(os.path.expanduser(given.get("read_default_file", "")))
    written = {key.replace("-", "_"): value for key, value in file.items(group)} if file.has_section(group) else {}
    if "ssl_verify_server_cert" in written:
        written["ssl_verify_identity"] = written.pop("ssl_verify_server_cert")
    return {key: (value or "true").strip("'\"") for key, value in written.items() if key.startswith("ssl")}


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value not in (None, "")}
