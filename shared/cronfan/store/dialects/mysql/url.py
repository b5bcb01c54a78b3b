"""The parameters of a MySQL URL, from the spellings of other drivers and of providers into PyMySQL's.

SQLAlchemy and PyMySQL each read some of the TLS parameters, and together they drop the CA. So they get none.
"""

import re
import ssl
from typing import Any

from sqlalchemy import URL

from cronfan.errors import ConfigError, did_you_mean

_PASSED_ON = (
    *("host", "port", "user", "password", "database", "unix_socket", "bind_address", "program_name"),
    *("connect_timeout", "read_timeout", "write_timeout", "init_command", "sql_mode", "collation"),
    *("client_flag", "local_infile", "binary_prefix", "use_unicode", "read_default_file", "read_default_group"),
)
_SYNONYMS = {"socket": "unix_socket", "socketPath": "unix_socket"}
# The names below are compared without case, hyphens or underscores.
# These tune the pool or the conversions of the app's own driver: Prisma, Django, Rails, Go's or JDBC.
_NOT_FOR_CRONFAN = re.compile(
    r"charset|(character)?encoding|(auto)?reconnect|pool|pooltimeout|connectionlimit|connmaxage|connhealthchecks"
    r"|atomicrequests|parsetime|(server)?timezone|allowpublickeyretrieval|autocommit"
)
_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
# The mode that each switch asks for when it is on, and when it is off. The strictest of a URL's modes counts.
_ENCRYPT = "ENCRYPT"
_SWITCHES = {
    "ssl": (_ENCRYPT, "DISABLED"),
    "usessl": (_ENCRYPT, "DISABLED"),
    "requiressl": (_ENCRYPT, None),
    "tls": ("VERIFY_IDENTITY", "DISABLED"),
    "sslaccept": ("VERIFY_IDENTITY", "REQUIRED"),
    "ssldisabled": ("DISABLED", None),
    "sslverifycert": ("VERIFY_CA", "PREFERRED"),
    "sslverifyidentity": ("VERIFY_IDENTITY", "PREFERRED"),
    "sslcheckhostname": ("VERIFY_IDENTITY", "REQUIRED"),
}
_ON = ("TRUE", "1", "YES", "ON", "STRICT")
_OFF = ("FALSE", "0", "NO", "OFF", "ACCEPT_INVALID_CERTS")
_TLS_DETAILS = ("sslca", "sslcapath", "sslcert", "sslkey", "sslkeypassword", "sslcipher")


def for_pymysql(url: URL) -> URL:
    """The URL without its TLS parameters."""
    query = {"charset": "utf8mb4"}
    for written, values in url.normalized_query.items():
        name, folded = _SYNONYMS.get(written, written), _fold(written)
        if name in _PASSED_ON:
            query[name] = values[-1]
        elif folded not in ("sslmode", *_SWITCHES, *_TLS_DETAILS) and not _NOT_FOR_CRONFAN.fullmatch(folded):
            raise ConfigError(
                f"CRONFAN_DATABASE_URL has the parameter {written!r}, which cronfan's MySQL driver does not know"
                f"{did_you_mean(written, [*_PASSED_ON, 'ssl-mode', 'ssl_ca', 'ssl_cert', 'ssl_key'])}. Remove it."
            )
    return url.set(query=query)


def tls_arguments(url: URL) -> dict[str, Any]:
    """The files are read for each connection, so a renewed certificate needs no restart."""
    given = {_fold(name): values[-1] for name, values in url.normalized_query.items()}
    has_authority = "sslca" in given or "sslcapath" in given
    asked = [mode for name, values in url.normalized_query.items() if (mode := _mode(name, values[-1]))]
    # Alone, `ssl=true` is Node's spelling, which checks the certificate. JDBC's `useSSL=true` does not.
    checked = has_authority or (asked == [_ENCRYPT] and "ssl" in given)
    encrypted = "VERIFY_IDENTITY" if checked else "REQUIRED"
    implied = encrypted if given.keys() & _TLS_DETAILS else "PREFERRED"
    mode = max((encrypted if each == _ENCRYPT else each for each in asked), key=_MODES.index, default=implied)
    if mode == "DISABLED" or mode == implied == "PREFERRED":
        return {"ssl_disabled": mode == "DISABLED"}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "VERIFY_IDENTITY"
    try:
        if has_authority:
            context.load_verify_locations(given.get("sslca"), given.get("sslcapath"))
        elif mode.startswith("VERIFY"):
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if "sslcert" in given:
            context.load_cert_chain(given["sslcert"], given.get("sslkey"), given.get("sslkeypassword", ""))
        if "sslcipher" in given:
            context.set_ciphers(given["sslcipher"])
    except OSError as error:
        named = ", ".join(name for name in url.query if _fold(name) in _TLS_DETAILS)
        raise ConfigError(f"Cannot use {named} of CRONFAN_DATABASE_URL: {error}") from None
    return {"ssl": context}


def _mode(parameter: str, value: str) -> str | None:
    name, word = _fold(parameter), value.upper().replace("-", "_")
    if name != "sslmode" and name not in _SWITCHES:
        return None
    if word in _MODES:
        return word
    if name in _SWITCHES and word in _ON + _OFF:
        return _SWITCHES[name][word in _OFF]
    raise ConfigError(
        f"CRONFAN_DATABASE_URL has an unknown value for {parameter!r}. "
        f"Write ssl-mode={', '.join(_MODES[:-1])} or {_MODES[-1]}."
    )


def _fold(name: str) -> str:
    return re.sub("[-_]", "", name.lower())
