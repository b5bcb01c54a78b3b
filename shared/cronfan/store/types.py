"""Column types that behave alike on every database."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, DateTime, Dialect, Integer, String, Text, TypeDecorator
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

_MYSQL = ("mysql", "mariadb")

# SQLite numbers rows only in a column that is declared INTEGER.
RowId = BigInteger().with_variant(Integer(), "sqlite")
LongText = Text().with_variant(mysql.LONGTEXT(charset="utf8mb4"), *_MYSQL)


def word(length: int) -> TypeEngine[str]:
    """ASCII that is compared byte by byte: job names and states."""
    return (
        String(length)
        .with_variant(String(length, collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, charset="ascii", collation="ascii_bin"), *_MYSQL)
    )


class ExactText(TypeDecorator[str]):
    """Text that equals only itself. MySQL's collations ignore case, accents or trailing spaces."""

    impl = String
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name in _MYSQL:
            return mysql.VARBINARY(255)
        return String(255, collation="C" if dialect.name == "postgresql" else None)

    def bind_processor(self, dialect: Dialect) -> Any:
        return (lambda value: value and value.encode()) if dialect.name in _MYSQL else None

    def result_processor(self, dialect: Dialect, coltype: Any) -> Any:
        return (lambda value: value and value.decode()) if dialect.name in _MYSQL else None


class UtcTime(TypeDecorator[datetime]):
    """An aware time, to the microsecond, that is read back in UTC."""

    impl = DateTime
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return mysql.DATETIME(fsp=6) if dialect.name in _MYSQL else DateTime(timezone=dialect.name == "postgresql")

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None or dialect.name == "postgresql":
            return value
        return value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and as_utc(value)


def as_utc(value: datetime) -> datetime:
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
