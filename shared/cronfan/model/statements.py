"""Telling from its text whether a handler's statement writes."""

import re
from functools import lru_cache

_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|/\*.*?\*/|--[^\n]*""", re.DOTALL)
_WRITE = re.compile(
    r"(^|;)[\s(]*(insert|update|delete|replace|merge|truncate|create|alter|drop|load|call|do)\b"
    r"|^[\s(]*with\b.*[()]\s*(insert|update|delete|merge)\s",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_REMEMBERED = 10_000


def writes(statement: str) -> bool:
    """A SELECT counts as a read, whatever the functions in it do."""
    if len(statement) < _LONGEST_REMEMBERED:
        return _remembered(statement)
    # Most long ones are inserts of many rows, whose start says enough.
    return statement.startswith("INSERT ") or _writes(statement)


def _writes(statement: str) -> bool:
    return _WRITE.search(_QUOTED_OR_COMMENT.sub(" ", statement)) is not None


_remembered = lru_cache(maxsize=512)(_writes)
