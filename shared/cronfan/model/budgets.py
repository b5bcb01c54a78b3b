"""How many of a run's items may fail: before it stops, and before its followers are held up."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

FEWEST_FAILURES = 20
"""A percentage stops no run before so many, since a few early failures say little about the rest."""

_PERCENTAGE = re.compile(r"\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%\s*")


@dataclass(frozen=True)
class Budget:
    """The value of `stop_at` or `tolerate`. It has either a count or a percentage."""

    count: int | None = None
    percent: Decimal | None = None

    def __str__(self) -> str:
        return str(self.count) if self.percent is None else f"{self.percent}%"

    def failures_to_stop(self, attempted: int) -> int:
        if self.percent is None:
            return self.count or 1
        return max(FEWEST_FAILURES, math.ceil(Fraction(self.percent) * attempted / 100))

    def stops(self, failed: int, attempted: int) -> bool:
        """`attempted` includes the items that have failed."""
        return failed >= self.failures_to_stop(attempted)

    def tolerates(self, dead: int, total: int) -> bool:
        return dead <= (self.count or 0) if self.percent is None else 100 * dead <= self.percent * total


def to_budget(given: object, option: str, *, allow_zero: bool) -> Budget:
    if type(given) is int and given >= (0 if allow_zero else 1):
        return Budget(count=given)
    found = _PERCENTAGE.fullmatch(given) if isinstance(given, str) else None
    if found and (percent := Decimal(found[1])) <= 100 and (percent or allow_zero):
        return Budget(percent=percent)
    raise ValueError(f"{option} must be a number of items, like 50, or a percentage, like '2%', not {given!r:.120}")
