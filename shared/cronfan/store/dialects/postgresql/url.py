"""The parameters of a PostgreSQL URL, from the spellings of other drivers and of providers into libpq's."""

import re

from sqlalchemy import URL

from cronfan.errors import ConfigError, did_you_mean

_SYNONYMS = {
    "ssl": "sslmode",
    "ssl-mode": "sslmode",
    "ssl_mode": "sslmode",
    "sslaccept": "sslmode",
    "timeout": "connect_timeout",
    "ApplicationName": "application_name",
    "channelBinding": "channel_binding",
}
_SSL_MODES = {mode: mode for mode in ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")} | {
    "true": "require",
    "1": "require",
    "no-verify": "require",
    "accept-invalid-certs": "require",
    "strict": "verify-full",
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
    query: dict[str, tuple[str, ...]] = {}
    for written, values in url.normalized_query.items():
        name = _SYNONYMS.get(written, written)
        if name in _SCHEMA or _NOT_FOR_CRONFAN.fullmatch(name):
            continue
        if name not in known:
            raise ConfigError(
                f"CRONFAN_DATABASE_URL has the parameter {written!r}, which PostgreSQL's client does not know"
                f"{did_you_mean(written, known)}. Remove it; a setting of the server is written options=-cname=value."
            )
        # Where a URL has both spellings, libpq's own counts.
        if name == written or name not in url.query:
            query[name] = (_ssl_mode(written, values[-1]),) if name == "sslmode" else tuple(values)
    for name in _SCHEMA:
        for schema in url.normalized_query.get(name, ()):
            # Prisma names one schema, whose case counts. The others give a search path.
            path = '"' + schema.replace('"', '""') + '"' if name == "schema" else schema
            # This is the default anyway, and a pooler would refuse the option.
            if schema != "public":
                escaped = re.sub(r"([\s\\])", r"\\\1", path)
                query["options"] = (" ".join([*query.get("options", ()), f"-csearch_path={escaped}"]),)
    return url.set(query={name: values[0] if len(values) == 1 else values for name, values in query.items()})


def _ssl_mode(parameter: str, value: str) -> str:
    if mode := _SSL_MODES.get(value.lower().replace("_", "-")):
        return mode
    raise ConfigError(
        f"CRONFAN_DATABASE_URL has an unknown value for {parameter!r}. "
        "Write sslmode=disable, prefer, require, verify-ca or verify-full."
    )
