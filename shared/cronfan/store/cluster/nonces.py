"""Random values that count only once, remembered where every replica of the dashboard sees them."""

from datetime import timedelta

from sqlalchemy import select

from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import nonces

KEPT_FOR = timedelta(days=1)


def spend(tx: Tx, nonce: str, answer: str = "") -> None:
    """Raises `IntegrityError` if it is spent already."""
    tx.execute(nonces.insert().values(nonce=nonce, at=tx.now, answer=answer))


def answer_to(tx: Tx, nonce: str) -> str | None:
    found: str | None = tx.execute(select(nonces.c.answer).where(nonces.c.nonce == nonce)).scalar()
    return found


def set_answer(tx: Tx, nonce: str, answer: str) -> None:
    tx.execute(nonces.update().where(nonces.c.nonce == nonce).values(answer=answer))


def forget(tx: Tx, nonce: str | None = None) -> None:
    """That one, or else all that are old."""
    tx.execute(nonces.delete().where(nonces.c.nonce == nonce if nonce else nonces.c.at < tx.now - KEPT_FOR))
