"""What a job's source receives and yields."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from uuid import UUID

from sqlalchemy.orm import Session

from cronfan.errors import InvalidItem
from cronfan.model.results import KeepsResults
from cronfan.model.schedules import Period

Result = TypeVar("Result")
Key = str | int | UUID
MAX_KEY_BYTES = 255


@dataclass(slots=True)
class Item:
    """One piece of work. A resumed source gets the last stored `cursor`, or else key, as `scan.after`."""

    key: Key
    payload: Any = None
    cursor: Any = field(default=None, kw_only=True)
    group: Key | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Scan:
    period: Period
    session: Session
    """A session on cronfan's database, for reading: it is never committed."""
    after: Any = None
    _job: str = field(default="", repr=False)

    def results(
        self, job: KeepsResults[Result | None], *, key: Key | None = None, group: Key | None = None
    ) -> Iterator[tuple[str, Result]]:
        """The keys and results of that job's done items in this period. Until its run succeeds, the scan is snoozed."""
        return cast("Iterator[tuple[str, Result]]", job._results(self.period, self._job, key, group))


def random_key() -> str:
    return os.urandom(16).hex()


def key_text(key: object, what: str = "key") -> str:
    """A key as it is stored and compared."""
    if isinstance(key, str):
        text = str.__str__(key)
    elif isinstance(key, UUID):
        return str(key)
    elif isinstance(key, int) and not isinstance(key, bool):
        if key.bit_length() > 800:
            raise InvalidItem(f"a {what} can have at most {MAX_KEY_BYTES} bytes")
        return int.__repr__(key)
    else:
        raise InvalidItem(f"a {what} must be a str, int or UUID, not {type(key).__name__}")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidItem(f"the {what} {text!r:.60} has a lone surrogate, which cannot be stored") from None
    if not 0 < size <= MAX_KEY_BYTES:
        raise InvalidItem(f"a {what} has 1 to {MAX_KEY_BYTES} bytes, but {text!r:.60} has {size}")
    if "\0" in text:
        raise InvalidItem(f"the {what} {text!r:.60} has a NUL character, which cannot be stored")
    return text
