"""Random values that count only once, remembered where every replica of the dashboard sees them."""

from datetime import timedelta

from sqlalchemy import select

from cronfan.store.db.transaction import Tx
from cronfan.store.tables import spent

KEPT_FOR = timedelta(days=1)


def spend(tx: Tx, nonce: str, answer: str = "") -> None:
    """Raises `IntegrityError` if it is spent already."""
    tx.execute(spent.insert().values(nonce=nonce, at=tx.now, answer=answer))


def answer_to(tx: Tx, nonce: str) -> str | None:
    found: str | None = tx.execute(select(spent.c.answer).where(spent.c.nonce == nonce)).scalar()
    return found


def set_answer(tx: Tx, nonce: str, answer: str) -> None:
    tx.execute(spent.update().where(spent.c.nonce == nonce).values(answer=answer))


def forget(tx: Tx, nonce: str | None = None) -> None:
    """That one, or else all that are old."""
    tx.execute(spent.delete().where(spent.c.nonce == nonce if nonce else spent.c.at < tx.now - KEPT_FOR))
