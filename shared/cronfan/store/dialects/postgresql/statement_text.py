"""What can be told from the text of a statement, as SQLAlchemy writes it for psycopg."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

_PARAMETER = re.compile(r"%\((\w+)\)s|%%|%")
_START = re.compile(r"\s*(?:SELECT|INSERT|UPDATE|DELETE|WITH|SAVEPOINT|RELEASE|ROLLBACK TO)\b", re.IGNORECASE)
# Where a name before a bracket is no call: a table's columns, an alias with its columns, or the size of a type.
_NO_CALL = re.compile(r'(?:\bINSERT INTO |\bAS |::)[\w."]+ ?\(', re.IGNORECASE)
_CALL = re.compile(r'([\w."$]+)\s*\(')
# A comment could part a call from its bracket, and the other two reach the session with no call at all.
_SUSPECT = re.compile(r"/\*|--|\bpg_settings\b|(?<!INSERT )\bINTO\b", re.IGNORECASE)
_HARMLESS = frozenset(
    """
    all and any array as between by case cast conflict distinct else exists filter from group having in join lateral
    like limit materialized not offset on or over returning row select set some then union using values when where
    abs array_agg avg bool_and bool_or ceil char_length clock_timestamp coalesce concat count date date_part date_trunc
    dense_rank extract floor gen_random_uuid generate_series greatest json_agg jsonb_agg jsonb_build_object jsonb_set
    least length lower max min now nullif rank round row_number string_agg substring sum timezone to_char trim unnest
    upper
    """.split()  # noqa: SIM905
)
_SHORT_CHARS = 8_000


class Parsed(NamedTuple):
    sql: str
    """With `$1` and so on for its parameters."""
    names: tuple[str, ...]
    is_plain: bool
    """It reads or writes rows, and calls nothing that could change the connection."""


def parse(statement: str) -> Parsed | None:
    """None for what only psycopg can send: several statements, or parameters of another style."""
    return (_parse_short if len(statement) <= _SHORT_CHARS else _parse_long)(statement)


@lru_cache(maxsize=32)
def in_driver_style(sql: str) -> str:
    """For one of cronfan's own statements, with `:name` parameters."""
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", sql.replace("%", "%%"))


def _parse(statement: str) -> Parsed | None:
    numbers: dict[str, str] = {}

    def replace(found: re.Match[str]) -> str:
        if name := found[1]:
            return numbers.setdefault(name, f"${len(numbers) + 1}")
        return "%" if found[0] == "%%" else ";"

    sql = _PARAMETER.sub(replace, statement)
    if ";" in sql or not _START.match(sql):
        return None
    calls = _CALL.findall(_NO_CALL.sub(",", sql))
    return Parsed(sql, tuple(numbers), _HARMLESS.issuperset(map(str.lower, calls)) and not _SUSPECT.search(sql))


_parse_short: Callable[[str], Parsed | None] = lru_cache(maxsize=512)(_parse)
# A statement for many rows is as long as its rows are many, so few of those are kept.
_parse_long: Callable[[str], Parsed | None] = lru_cache(maxsize=8)(_parse)
