"""What is settled once for a database, and then holds whatever the settings of a process say."""

from sqlalchemy import select

from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import installation


def key_prefix(tx: Tx, proposed: str) -> str:
    """The first part of every idempotency key. The first proposal is stored for good."""
    query = select(installation.c.key_prefix)
    if (stored := tx.execute(query).scalar()) is None:
        tx.insert_missing(installation, [{"id": 1, "key_prefix": proposed}])
        stored = tx.execute(query).scalar_one()
    return str(stored)
