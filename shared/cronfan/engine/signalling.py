"""Sending signals, and forgetting old ones."""

from datetime import datetime, timedelta

from cronfan.engine import waking
from cronfan.errors import KeyConflict
from cronfan.model.payloads import any_json
from cronfan.model.privacy.fields import PrivateNames
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.intake import signals
from cronfan.store.items import checkpoints

KEEP = timedelta(days=30)


def send(
    sql: Sql,
    name: str,
    payload: str,
    *,
    ignore: bool = False,
    sent_at: datetime | None = None,
    private: PrivateNames = frozenset(),
) -> bool:
    """Store a signal whose payload is JSON, and return whether it is new. The leader delivers it once it commits."""
    known = signals.add(sql, name, payload, sent_at, private)
    if known is not None and not ignore:
        refuse_other(name, known, payload)
    return known is None


def send_and_wake(
    tx: Tx, name: str, payload: str, *, ignore: bool = False, private: PrivateNames = frozenset()
) -> bool:
    """`send`, with a short cut past the leader. It locks items, so it is for cronfan's own short transactions."""
    if is_new := send(tx, name, payload, ignore=ignore, private=private):
        waking.tell(tx, checkpoints.awaiting(tx, [name], waking.BATCH))
    return is_new


def refuse_other(name: str, known: str, payload: str) -> None:
    """The error shows neither payload, since its text reaches logs."""
    if not any_json().same(known, payload):
        raise KeyConflict(
            f"The signal {name!r} already has another payload. Give each event a name of its own, set on_conflict to "
            "'ignore' to keep the first, or mend it with `cronfan signal --replace`"
        )


def expired(tx: Tx, limit: int) -> list[str]:
    """Signals that are past their time, and older than every item that may yet ask for them."""
    if not signals.sent_before(tx, tx.now - KEEP, 1):
        return []
    return signals.sent_before(tx, min(tx.now - KEEP, signals.unfinished_since(tx) or tx.now), limit)
