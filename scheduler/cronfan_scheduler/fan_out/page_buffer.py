"""Collecting a source's items until they make a page."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cronfan import Item
from cronfan.runtime.reconnect import ThrottledLog
from cronfan_scheduler.fan_out.cursors import dump_cursor

log = logging.getLogger("cronfan.scheduler")

_PAGE_CHARS = 4_000_000


@dataclass
class Page:
    after: str | None
    """The cursor that must be stored already. If another is, a restore has taken back the pages in between."""
    rows: list[tuple[str, str]] = field(default_factory=list)
    cursor: str | None = None
    witness: str | None = None
    """A key that must be stored already, if the previous page left the cursor where it was."""
    groups: dict[str, str] = field(default_factory=dict)
    last: bool = False
    error: BaseException | None = None


class PageBuffer:
    """The items that are not stored yet. Whoever adds or stores them holds `lock`, so pages are stored in order."""

    def __init__(self, after: str | None, most_items: int, seconds: float) -> None:
        self.lock, self.closed = threading.Lock(), threading.Event()
        self._after, self._most_items, self._seconds = after, most_items, seconds
        self._rows: list[tuple[str, str]] = []
        self._groups: dict[str, str] = {}
        self._chars, self._due_at = 0, time.monotonic() + seconds
        self._witness: str | None = None
        self._newest_key: Any = None
        self._newest_cursor: str | None = None

    def add(self, item: Item, row: tuple[str, str], group: str | None = None) -> bool:
        """Returns whether the page is full."""
        # A cursor of the source's own is dumped at once, since the source may change it in place for the next item.
        self._newest_key, self._newest_cursor = item.key, None if item.cursor is None else dump_cursor(item.cursor)
        self._rows.append(row)
        if group is not None:
            self._groups.setdefault(row[0], group)
        self._chars += len(row[1])
        return len(self._rows) >= self._most_items or self._chars >= _PAGE_CHARS or time.monotonic() >= self._due_at

    def page(self) -> Page:
        cursor = (self._newest_cursor or dump_cursor(self._newest_key)) if self._rows else self._after
        return Page(self._after, self._rows, cursor, self._witness, self._groups)

    def clear(self) -> None:
        """Begin the next page, once this one is stored."""
        cursor = self.page().cursor
        self._witness = self._rows[-1][0] if cursor == self._after else None
        self._after, self._rows, self._groups = cursor, [], {}
        self._chars, self._due_at = 0, time.monotonic() + self._seconds

    def store_when_due(self, store: Callable[[Page], bool]) -> None:
        error_log = ThrottledLog(log)
        while not self.closed.wait(self._seconds / 4):
            with self.lock:
                if self.closed.is_set() or not self._rows or time.monotonic() < self._due_at:
                    continue
                try:
                    if store(self.page()):
                        self.clear()
                    else:
                        self.closed.set()
                except Exception as error:
                    error_log.report("store a page", error)
