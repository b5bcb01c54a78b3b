"""Column types that behave alike on every database."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, DateTime, Dialect, Integer, String, Text, TypeDecorator
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

_MYSQL = ("mysql", "mariadb")


class _TextAsBytes(TypeDecorator[str]):
    impl = mysql.VARBINARY
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode()


class _TimeWithZone(TypeDecorator[datetime]):
    impl: TypeEngine[datetime] = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and as_utc(value)


class _TimeWithoutZone(_TimeWithZone):
    impl = DateTime().with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)


# SQLite numbers rows only in a column that is declared INTEGER.
RowId = BigInteger().with_variant(Integer(), "sqlite")
LongText = Text().with_variant(mysql.LONGTEXT(charset="utf8mb4"), *_MYSQL)
ExactText = String(255).with_variant(String(255, collation="C"), "postgresql").with_variant(_TextAsBytes(255), *_MYSQL)
"""Text that equals only itself. MySQL's collations ignore case, accents or trailing spaces."""
UtcTime = _TimeWithoutZone().with_variant(_TimeWithZone(), "postgresql")
"""An aware time, to the microsecond, that is read back in UTC."""


def word(length: int) -> TypeEngine[str]:
    """ASCII that is compared byte by byte: job names and states."""
    return (
        String(length)
        .with_variant(String(length, collation="C"), "postgresql")
        .with_variant(mysql.VARCHAR(length, charset="ascii", collation="ascii_bin"), *_MYSQL)
    )


def as_utc(value: datetime) -> datetime:
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class InsertTime(FunctionElement[datetime]):
    """The default of a `UtcTime` column in a table that other programs insert into."""

    inherit_cache = True


@compiles(InsertTime)
def _compile_insert_time(_: InsertTime, compiler: SQLCompiler, **options: Any) -> str:
    functions = {"postgresql": "clock_timestamp()", "sqlite": "CURRENT_TIMESTAMP"}
    return functions.get(compiler.dialect.name, "(UTC_TIMESTAMP(6))")
