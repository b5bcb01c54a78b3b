"""Reading the inbox's columns as bytes. A driver would fail a whole query on one value that is not of its type."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import Text, cast, func

from cronfan.model.options import to_moment
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import inbox

# Enough to tell that a name, key or time is too long, and to show how it begins.
SHORT_BYTES = 1000

# PHP binds false as empty text.
_FLAGS = dict.fromkeys((b"1", b"true", b"t"), True) | dict.fromkeys((b"0", b"false", b"f", b""), False)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def as_bytes(tx: Tx, *names: str, size: int = SHORT_BYTES) -> list[Any]:
    """The first bytes of each column's text."""
    columns = (inbox.c[name] for name in names)
    texts = (tx.dialect.utf8(each if isinstance(each.type, Text) else cast(each, Text)) for each in columns)
    # SQLite's substr gives NULL for no bytes.
    return [
        func.coalesce(func.substr(text, 1, size), text).label(name) for name, text in zip(names, texts, strict=True)
    ]


def shown(raw: bytes | None) -> str | None:
    return None if raw is None else bytes(raw).decode(errors="backslashreplace")


def flag(raw: bytes | None) -> bool | None:
    """None for a value that is neither true nor false."""
    return _FLAGS.get(bytes(raw or b"").lower())


def moment(raw: bytes | None) -> datetime | None:
    """None for all but an ISO time. Python would read some counts of seconds as dates without dashes."""
    with suppress(ValueError):
        if _ISO_DATE.match(text := shown(raw) or ""):
            return to_moment(text, "UTC", "a time")
    return None
