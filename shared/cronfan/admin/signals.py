"""Signals from operators and other programs, and mending one whose payload is wrong."""

from dataclasses import dataclass
from datetime import datetime

from cronfan.admin.actors import Actor
from cronfan.admin.catalog import Catalog
from cronfan.engine import signalling
from cronfan.errors import InvalidItem, UsageError
from cronfan.model.enqueue_rules import OnConflict, ignores_conflicts
from cronfan.model.payloads import any_json
from cronfan.sources import key_text
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import signals
from cronfan.store.items import checkpoints
from cronfan.store.reports import audit

_MOST_COUNTED = 10_000


@dataclass(frozen=True)
class SentSignal:
    name: str
    created: bool
    replaced: bool
    waiting: int
    """The unfinished items that were waiting for it, counted up to 10,000."""


def send(
    catalog: Catalog, name: str, payload: object, *, replace: bool = False, on_conflict: OnConflict = "error", by: Actor
) -> SentSignal:
    """A replaced signal keeps its time, and an item that has read it keeps what it read."""
    name, ignore = key_text(name, "signal's name"), ignores_conflicts(on_conflict)
    if replace and ignore:
        raise UsageError("Give replace or on_conflict, not both")
    try:
        text = any_json().encode(payload)
    except InvalidItem as error:
        raise InvalidItem(f"signal {name!r}: {error}") from None

    def store(tx: Tx) -> SentSignal:
        waiting = checkpoints.count_awaiting(tx, name, _MOST_COUNTED)
        created = signalling.send_and_wake(tx, name, text, ignore=ignore or replace)
        replaced = replace and not created and _replace(tx, name, text)
        if created or replaced:
            audit.add(tx, by, "signal", "", None, {"name": name, "replace": replaced}, waiting)
        return SentSignal(name, created, replaced, waiting if created else 0)

    return catalog.database.transact(store)


def sent_at(catalog: Catalog, name: str) -> datetime | None:
    with catalog.database.read() as tx:
        known = signals.read(tx, key_text(name, "signal's name"))
    return known and known.sent_at


def _replace(tx: Tx, name: str, payload: str) -> bool:
    known = signals.read(tx, name)
    if differs := known is not None and not any_json().same(known.payload, payload):
        signals.set_payload(tx, name, payload)
    return differs
