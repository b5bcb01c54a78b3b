"""Reading and writing JSON without rounding its numbers, which a handler may take as decimals."""

import json
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Annotated, Any, Self

AsWritten = Annotated[Any, "as written"]
"""The annotation of a payload that is passed on as JSON, so that its handler gets it from `read_json`."""

_MAY_HAVE_FRACTION = re.compile(r"(?:^|[:,\[])\s*-?\d+[.eE]")
_STRING_OR_FRACTION = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?\d++[.eE][\d.eE+-]++)|\d++')


@dataclass(frozen=True)
class JsonText:
    """A payload that comes from outside Python. It is read as a worker will read it: a date as text, for one."""

    text: str


class Number(float):
    """A float that remembers how it was written, like `19.90`."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def read_json(text: str) -> Any:
    return json.loads(text, parse_float=lambda each: float(each) if repr(float(each)) == each else Number(each))


def write_json(value: object, **options: Any) -> str:
    """`json.dumps`, with each `Number` as it was written."""
    mark = secrets.token_hex(8)

    def marked(part: object) -> object:
        if isinstance(part, dict):
            return {name: marked(each) for name, each in part.items()}
        if isinstance(part, list | tuple):
            return list(map(marked, part))
        return mark + part.text if isinstance(part, Number) else part

    return re.sub(f'"{mark}([^"]+)"', r"\1", json.dumps(marked(value), **options))


def compact_json(value: object) -> str:
    return write_json(value, ensure_ascii=False, separators=(",", ":"))


def same_json(one: str, other: str) -> bool:
    """Whether they differ at most in spacing, the order of fields, and the spelling of numbers and text."""

    def number(written: str) -> tuple[Decimal]:
        # Wrapped, since Python has 1 equal to True.
        return (Decimal(written),)

    first, second = (json.loads(text, parse_int=number, parse_float=number) for text in (one, other))
    return bool(first == second)


def quote_decimals(text: str, validate: Callable[[Any], object]) -> tuple[str, list[str]]:
    """The text with quotes around the numbers that `validate` takes for decimals, and those numbers.

    pydantic reads a JSON number as a float, even for a Decimal, but a string digit for digit. It makes a Decimal of a
    float by asking for its `str`, so a trial with floats that notice this shows which numbers are meant.
    """
    if not _MAY_HAVE_FRACTION.search(text):
        return text, []
    wanted: dict[int, str] = {}

    class Trial(Number):
        place: int

        def __str__(self) -> str:
            return wanted.setdefault(self.place, self.text)

    def number(written: str) -> Trial:
        trial = Trial(written)
        trial.place = next(places)
        return trial

    places = count()
    validate(json.loads(text, parse_float=number))
    places = count()
    quoted = _STRING_OR_FRACTION.sub(
        lambda each: f'"{each[1]}"' if each[1] and next(places) in wanted else each[0], text
    )
    return quoted, list(wanted.values())
