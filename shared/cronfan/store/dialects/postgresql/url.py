"""The parameters of a PostgreSQL URL, from the spellings of other drivers and of providers into libpq's."""

import re

from sqlalchemy import URL

from cronfan.errors import ConfigError, did_you_mean

_SYNONYMS = {
    "timeout": "connect_timeout",
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_NAMES = ("sslmode", "ssl", "ssl-mode", "ssl_mode", "sslMode", "sslaccept")
_SSL_WORDS = {mode: mode for mode in _SSL_MODES} | {"no-verify": "require", "strict": "verify-full"}
# In JDBC and Prisma, these count only where the URL names no mode.
_SSL_DEFAULTS = {
    "true": "verify-full",
    "1": "verify-full",
    "accept-invalid-certs": "require",
    "false": "disable",
    "0": "disable",
}
_SCHEMA = ("schema", "currentSchema", "search_path")
# These tune the pool or the statement cache of the app's own driver: asyncpg, psycopg, Prisma, Django or Rails.
_NOT_FOR_CRONFAN = re.compile(
    r"\w*statement_cache_size|command_timeout|async_fallback|prepare_threshold|prepared_statements|pgbouncer|supa"
    r"|connection_limit|pool|pool_timeout|conn_max_age|conn_health_checks|atomic_requests|encoding"
)


def for_libpq(url: URL) -> URL:
    # Imported this late because psycopg is optional.
    from psycopg.pq import Conninfo

    known = [option.keyword.decode() for option in Conninfo.parse(b"")]
    query: dict[str, tuple[str, ...]] = {"sslmode": (mode,)} if (mode := _ssl_mode(url)) else {}
    for written, values in url.normalized_query.items():
        name = _SYNONYMS.get(written, written)
        if name in _SCHEMA or name in _SSL_NAMES or _NOT_FOR_CRONFAN.fullmatch(name):
            continue
        if name not in known:
            raise ConfigError(
                f"CRONFAN_DATABASE_URL has the parameter {written!r}, which PostgreSQL's client does not know"
                f"{did_you_mean(written, known)}. Remove it; a setting of the server is written options=-cname=value."
            )
        # Where a URL has both spellings, libpq's own counts.
        if name == written or name not in url.query:
            query[name] = tuple(values)
    for name in _SCHEMA:
        for schema in url.normalized_query.get(name, ()):
            # Prisma names one schema, whose case counts. The others give a search path.
            path = '"' + schema.replace('"', '""') + '"' if name == "schema" else schema
            # This is the default anyway, and a pooler would refuse the option.
            if schema != "public":
                escaped = re.sub(r"([\s\\])", r"\\\1", path)
                query["options"] = (" ".join([*query.get("options", ()), f"-csearch_path={escaped}"]),)
    return url.set(query={name: values[0] if len(values) == 1 else values for name, values in query.items()})


def first_schema(search_path: str) -> str:
    """As the server reads it: in lower case, unless it is quoted."""
    found = re.match(r'\s*(?:"((?:[^"]|"")*)"|([^,\s]*))', search_path)
    assert found is not None
    return found[2].lower() if found[1] is None else found[1].replace('""', '"')


def search_path_in(options: str) -> str | None:
    """The search path that libpq's `options` ask for."""
    found = re.findall(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)", options)
    return re.sub(r"\\(.)", r"\1", found[-1]) if found else None


def _ssl_mode(url: URL) -> str | None:
    """The strictest that the URL asks for, in whichever spelling."""
    words = []
    for name in _SSL_NAMES:
        for value in url.normalized_query.get(name, ()):
            words.append(value.lower().replace("_", "-"))
            if words[-1] not in _SSL_WORDS | _SSL_DEFAULTS:
                raise ConfigError(
                    f"CRONFAN_DATABASE_URL has an unknown value for {name!r}. "
                    "Write sslmode=disable, prefer, require, verify-ca or verify-full."
                )
    modes = [_SSL_WORDS[word] for word in words if word in _SSL_WORDS] or [_SSL_DEFAULTS[word] for word in words]
    return max(modes, key=_SSL_MODES.index, default=None)
