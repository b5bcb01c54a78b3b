"""Lists of items as CSV for a spreadsheet, page by page."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice

from cronfan import App, ItemState, StoredItem
from cronfan.admin import reports
from cronfan.admin.reports import Selection
from cronfan.job import paging
from cronfan.model.json_text import compact_json
from cronfan.model.masking import hide_passwords
from cronfan.model.text import printable, utc_text

_OWN = ("id", "period", "key", "group", "state", "attempts", "finished_at", "last_error")
_PARTS = ("payload", "result")
_MOST_FIELDS, _SAMPLE, _ROWS_PER_CHUNK = 500, 500, 500
# Without it, Excel reads the file in the system's code page.
_BYTE_ORDER_MARK = "\ufeff"
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?", re.ASCII)


def as_csv(
    app: App, selection: Selection, state: ItemState | None, *, limit: int | None = None, reveal: bool = False
) -> Iterator[bytes]:
    """Newest first. A wrong selection raises at once, before anything is written.

    The columns are the fields of the newest items in each state. Any others go into the last column, as JSON.
    """
    samples = (reports.items(app, selection, state=each, limit=_SAMPLE) for each in ([state] if state else ItemState))
    names = dict.fromkeys(name for sample in samples for item in sample for name in _fields(item))
    fields = sorted(islice(names, _MOST_FIELDS), key=lambda name: name.startswith("result"))
    items = islice(paging.all_items(app, selection, state=state, reveal=reveal), limit)
    rows = (_row(item, fields) for item in items)
    header = [*_OWN, *map(_cell, fields), "other_fields"]
    return chain([_BYTE_ORDER_MARK.encode()], _chunks(chain([header], rows)))


def _chunks(rows: Iterator[Iterable[str]]) -> Iterator[bytes]:
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        # LibreOffice also ends an unquoted cell at a semicolon or a tab, and what follows could be a formula.
        csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(chunk)
        yield text.getvalue().encode()


def _row(item: StoredItem, fields: list[str]) -> list[str]:
    values = _fields(item)
    cells = [*(getattr(item, name) for name in _OWN), *(values.pop(name, None) for name in fields)]
    others = {name: value for name, value in values.items() if value is not None}
    return [_cell(value) for value in (*cells, others or None)]


def _fields(item: StoredItem) -> dict[str, object]:
    """Objects are taken apart, as into `payload.address.city`, and lists stay whole."""
    found: dict[str, object] = {}

    def add(name: str, value: object) -> None:
        if isinstance(value, dict):
            for field, part in value.items():
                add(f"{name}[{field}]" if "." in field else f"{name}.{field}", part)
        else:
            found[name] = value

    for part in _PARTS:
        if (whole := getattr(item, part)) is not None:
            add(part, whole)
    return found


def _cell(value: object) -> str:
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if isinstance(value, datetime):
        return utc_text(value)
    text = value if isinstance(value, str) else compact_json(value)
    if not text.isalnum():
        text = printable(hide_passwords(text), keep="\t\r\n")
    is_formula = isinstance(value, str) and _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
