"""Numbers, times and users' text, as the templates show them."""

import re
from datetime import datetime

from markupsafe import Markup

from cronfan.model.json_text import write_json
from cronfan.model.masking import hide_passwords
from cronfan.model.text import printable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def visible(value: object) -> object:
    """Applied to all that a template prints, before escaping: no password, and no character that hides or reorders."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(hide_passwords(value), keep="\n\t")
    return "" if value is None else value


def number(count: int) -> str:
    return f"{count:,}"


def amount(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00")


def span(seconds: float) -> str:
    """The largest unit, and the next one while it still matters."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    index = next(index for index, (_, size) in enumerate(_UNITS) if seconds >= size)
    unit, size = _UNITS[index]
    whole, rest = divmod(int(seconds), size)
    if rest and whole < 10 and rest >= _UNITS[index + 1][1]:
        return f"{whole} {unit} {rest // _UNITS[index + 1][1]} {_UNITS[index + 1][0]}"
    return f"{whole} {unit}"


def relative(moment: datetime, now: datetime) -> str:
    ahead = moment.timestamp() - now.timestamp()
    if abs(ahead) < 1:
        return "just now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def rate(per_second: float) -> str:
    unit, size = next((each for each in _UNITS[::-1] if per_second * each[1] >= 1), _UNITS[0])
    amount = per_second * size
    return f"{amount:,.0f}/{unit}" if amount >= 10 else f"{amount:.1f}/{unit}"


def clip(text: str, most: int) -> str:
    # Redacted first, or a cut could leave a password that no longer looks like one.
    text = hide_passwords(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def pretty(payload: object) -> str:
    return write_json(payload, indent=2, ensure_ascii=False)


def spaced(key: str) -> str:
    """With a visible sign for each space that a browser would swallow."""
    return re.sub(r"^ +| +$| {2,}", lambda spaces: "␣" * len(spaces[0]), key)
