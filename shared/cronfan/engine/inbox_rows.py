"""What a row of the inbox asks for. Any value that could be misread raises a ValueError, which says why."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pydantic import TypeAdapter
from pydantic_core import from_json

from cronfan.errors import InvalidItem, UsageError
from cronfan.hooks import is_hook
from cronfan.model import enqueue_rules
from cronfan.model.definition import Definition
from cronfan.model.payloads import MAX_PAYLOAD_BYTES, any_json
from cronfan.sources import MAX_KEY_BYTES, key_text, random_key
from cronfan.store.intake import inbox
from cronfan.store.intake.inbox_columns import SHORT_BYTES, flag, moment, shown

_TRACE = TypeAdapter(dict[str, str])
_REVISION = re.compile(r"-?[0-9]{1,19}")


class Entry(NamedTuple):
    id: int
    job: str
    key: str
    payload: str
    """JSON on one line."""
    group: str | None
    run_at: datetime | None
    again: bool
    ignores_conflict: bool
    cancelled: bool
    created_at: datetime | None
    trace: str | None
    revision: int | None


class SignalEntry(NamedTuple):
    name: str
    payload: str
    ignores_conflict: bool
    sent_at: datetime


def read_signal(row: inbox.Row, now: datetime) -> SignalEntry:
    """It counts as sent when it was inserted, however long the leader takes to read it."""
    if given := [name for name in ("job", "item_key", "item_group", "run_at") if getattr(row, name) is not None]:
        raise UsageError(f"A row with a signal takes no {given[0]}")
    if _flag(row, "again"):
        raise UsageError("A row with a signal takes no again")
    return SignalEntry(
        key_text(_text(row, "signal"), "signal's name"),
        _payload(row),
        enqueue_rules.ignores_conflicts(_text(row, "on_conflict") or "error"),
        min(moment(row.created_at) or now, now),
    )


def read(row: inbox.Row, definitions: Mapping[str, Definition]) -> Entry:
    job, key, group = (_text(row, name) for name in ("job", "item_key", "item_group"))
    if job is None:
        raise UsageError("A row needs a job, or a signal")
    if job not in definitions or is_hook(job):
        raise UsageError(f"There is no job {job!r:.120}")
    if (again := _flag(row, "again")) and key is None:
        raise UsageError("again needs an item_key")
    if (run_at := moment(row.run_at)) is None and row.run_at is not None:
        raise InvalidItem(f"run_at must be like '2026-04-01 02:00', from 1970 on, not {shown(row.run_at)!r:.60}")
    kinds = {"delayed": run_at is not None, "again": again, "grouped": group is not None}
    enqueue_rules.check(job, definitions[job], lambda: definitions, **kinds)
    return Entry(
        row.id,
        job,
        random_key() if key is None else key_text(key),
        _payload(row),
        None if group is None else key_text(group, "group"),
        run_at,
        again,
        enqueue_rules.ignores_conflicts(_text(row, "on_conflict") or "error", again=again),
        _flag(row, "cancelled"),
        moment(row.created_at),
        _trace(row),
        _revision(row),
    )


def _payload(row: inbox.Row) -> str:
    if row.payload is None:
        return "null"
    if len(row.payload) > MAX_PAYLOAD_BYTES:
        raise InvalidItem("a payload can have at most 1 MiB; pass a reference instead")
    text = (_text(row, "payload") or "").removeprefix("\ufeff")
    try:
        value = from_json(text)
    except ValueError as error:
        raise InvalidItem(f"the payload is not JSON: {error}") from None
    any_json().encode(value)
    # The text is kept as it was written, so that an amount loses no digit. JSON has line breaks only between values.
    return " ".join(text.strip().split("\n"))


def _flag(row: inbox.Row, column: str) -> bool:
    if (value := flag(raw := getattr(row, column))) is None:
        raise InvalidItem(f"{column} must be true or false, not {shown(raw)!r:.60}")
    return value


def _trace(row: inbox.Row) -> str | None:
    """Work is worth more than its trace, so one that cannot be read is dropped."""
    with suppress(ValueError):
        if row.trace is not None and _TRACE.validate_json(bytes(row.trace)):
            return shown(row.trace)
    return None


def _revision(row: inbox.Row) -> int | None:
    if (text := _text(row, "revision")) is None:
        return None
    if not _REVISION.fullmatch(text):
        raise InvalidItem(f"revision is cronfan's own column: leave it out, in place of {text!r:.60}")
    return int(text)


def _text(row: inbox.Row, column: str) -> str | None:
    raw = getattr(row, column)
    if raw is not None and column != "payload" and len(raw) == SHORT_BYTES:
        raise InvalidItem(f"the {column} has more than {MAX_KEY_BYTES} bytes")
    try:
        return None if raw is None else bytes(raw).decode()
    except UnicodeDecodeError:
        raise InvalidItem(f"the {column} is not UTF-8 text") from None
