"""Durations as users give them: seconds or a timedelta."""

from datetime import timedelta

Duration = float | timedelta

# Far beyond any real wait, and still safe to add to a date.
LONGEST_SECONDS = 100 * 365 * 86400


def to_seconds(value: object, what: str, *, allow_zero: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{what} must be a number of seconds or a timedelta, not {value!r}")
    if not 0 <= value <= LONGEST_SECONDS or (value == 0 and not allow_zero):
        least = "at least zero" if allow_zero else "above zero"
        raise ValueError(f"{what} must be {least} and at most 100 years, not {value!r} seconds")
    return float(value)
