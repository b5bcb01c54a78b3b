"""Ways to write a condition that leave a query planner only the right index, whatever its statistics say."""

from typing import Any


def unindexed(text_column: Any) -> Any:
    """The column as an expression, which no index matches."""
    return text_column + ""


def equals_in_order(column: Any, value: Any) -> Any:
    """Equality as a range. The column then stays part of the ORDER BY, which only its index can give."""
    return column.between(value, value)
