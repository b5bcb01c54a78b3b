"""Adding up the numeric fields of results, beside those of the same keys in an earlier period."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, localcontext
from typing import Any

from cronfan.model.json_text import Number
from cronfan.model.privacy.fields import MASK

WHOLE = "result"
"""The name of a result that is itself a number."""

_DECIMAL = re.compile(r"-?[0-9]{1,40}(\.[0-9]{1,40})?(E[+-]?[0-9]{1,2})?", re.IGNORECASE)
_DIGITS = 100


@dataclass(frozen=True)
class Total:
    field: str
    """Like `cents`, or `lines[].cents`."""
    total: float
    comparable: float | None
    """The part of the total from the keys that also had a result in the previous period."""
    previous: float | None
    """What those keys had then. None if they did not have the field."""


class Totals:
    """`takes_numbers` says of a path whether its type does. Then text counts too, which is how a Decimal is stored."""

    def __init__(self, takes_numbers: Callable[[str], bool]) -> None:
        self._takes_numbers = takes_numbers
        self._all, self._comparable, self._previous = (defaultdict[str, Decimal](Decimal) for _ in range(3))
        self._private: set[str] = set()
        self.compared = 0

    def add(self, results: Mapping[str, Any], previous: Mapping[str, Any]) -> None:
        """Results by key, as plain JSON with their private fields masked."""
        with localcontext(prec=_DIGITS):
            for key, result in results.items():
                for path, number in self._numbers(result, ""):
                    self._all[path] += number
                    self._comparable[path] += number if key in previous else 0
                if key in previous:
                    self.compared += 1
                    for path, number in self._numbers(previous[key], ""):
                        self._previous[path] += number

    def __iter__(self) -> Iterator[Total]:
        """A field that has gone since the previous period is listed too, with a total of 0."""
        for path in {**self._all, **self._previous}:
            if path not in self._private:
                before = self._previous.get(path)
                yield Total(
                    path.removeprefix(".") if path.startswith(".") else WHOLE + path,
                    _exact(self._all.get(path, Decimal())),
                    None if before is None else _exact(self._comparable.get(path, Decimal())),
                    None if before is None else _exact(before),
                )

    def _numbers(self, value: Any, path: str) -> Iterator[tuple[str, Decimal]]:
        if isinstance(value, dict):
            for name, part in value.items():
                yield from self._numbers(part, f"{path}.{name}")
        elif isinstance(value, list):
            for part in value:
                yield from self._numbers(part, f"{path}[]")
        elif isinstance(value, str):
            if MASK in value:
                # The total of the other values would be short.
                self._private.add(path)
            elif _DECIMAL.fullmatch(value) and self._takes_numbers(path):
                yield path, Decimal(value)
        elif type(value) is int or (isinstance(value, float) and math.isfinite(value)):
            yield path, as_decimal(value)


def as_decimal(number: float) -> Decimal:
    return Decimal(number.text if isinstance(number, Number) else repr(number))


def _exact(total: Decimal) -> float:
    """JSON gets it digit for digit."""
    written = f"{total:f}"
    return Number(written) if "." in written else int(written)
