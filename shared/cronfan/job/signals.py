"""Sending a signal from the app's code."""

from cronfan.engine import signalling
from cronfan.errors import InvalidItem, UsageError
from cronfan.job.base import Owner
from cronfan.job.kept import kept_items
from cronfan.model.enqueue_rules import ignores_conflicts
from cronfan.model.payloads import any_json
from cronfan.model.privacy.fields import PrivateNames
from cronfan.model.privacy.marker import private_names_in
from cronfan.sources import key_text
from cronfan.store.db.callers import callers_transaction
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import signals
from cronfan.store.items.inserts import Batch

# Stands for the job among a handler's enqueues. No job can have this name.
_SIGNALS = "app.signal()"


def send(app: Owner, name: object, payload: object, session: object, detached: bool, on_conflict: object) -> bool:
    ignore, name = ignores_conflicts(on_conflict), key_text(name, "signal's name")
    if detached and session is not None:
        raise UsageError(f"signal {name!r}: give session or detached, not both")
    try:
        text = any_json().encode(payload)
    except InvalidItem as error:
        raise InvalidItem(f"signal {name!r}: {error}") from None
    private = private_names_in(payload)
    if session is None and not detached and (is_new := _keep(app, name, text, ignore, private)) is not None:
        return is_new
    database = app._detached_database() if detached else app.database
    with callers_transaction(database, session, single_row=False) as sql:
        if session is None and database.own_transactions and isinstance(sql, Tx):
            return signalling.send_and_wake(sql, name, text, ignore=ignore, private=private)
        return signalling.send(sql, name, text, ignore=ignore, private=private)


def _keep(app: Owner, name: str, payload: str, ignore: bool, private: PrivateNames) -> bool | None:
    """In a handler, a signal is kept like an enqueue. None anywhere else."""
    if (kept := kept_items.get()) is None or app._in_transaction() or not kept.takes(app.database, _SIGNALS):
        return None
    with app.database.read() as tx:
        known = signals.read(tx, name)
    if known is not None:
        if not ignore:
            signalling.refuse_other(name, known.payload, payload)
        return False
    batch = Batch(_SIGNALS, [(name, payload)])
    are_new = kept.add(
        app.database, batch, lambda tx, _: signalling.send(tx, name, payload, ignore=ignore, private=private)
    )
    return None if are_new is None else are_new[0]
