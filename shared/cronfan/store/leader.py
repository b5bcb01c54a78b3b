"""The lease that makes one scheduler the leader."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from cronfan.errors import NotLeader
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import leader


@dataclass(frozen=True)
class Lease:
    term: int
    holder: int | None
    name: str | None
    elected_at: datetime | None
    expires_at: datetime | None

    def held(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at > now


def read(tx: Tx, *, lock: bool = False) -> Lease:
    query = select(leader.c.term, leader.c.holder, leader.c.name, leader.c.elected_at, leader.c.expires_at)
    return Lease(*tx.execute(query.with_for_update() if lock else query).one())


def take(tx: Tx, holder: int, name: str, seconds: float) -> int | None:
    """Start a new term, unless another process holds the lease."""
    lease = read(tx, lock=True)
    if lease.held(tx.now) and lease.holder != holder:
        return None
    if lease.holder not in (None, holder):
        tx.evict(lease.holder)
    until = tx.now + timedelta(seconds=seconds)
    tx.execute(
        leader.update().values(term=lease.term + 1, holder=holder, name=name, elected_at=tx.now, expires_at=until)
    )
    return lease.term + 1


def renew(tx: Tx, holder: int, term: int, seconds: float) -> bool:
    mine = leader.update().where(leader.c.term == term, leader.c.holder == holder)
    return bool(tx.execute(mine.values(expires_at=tx.now + timedelta(seconds=seconds))).rowcount)


def resign(tx: Tx, holder: int) -> None:
    tx.execute(leader.update().where(leader.c.holder == holder).values(holder=None, name=None, expires_at=None))


@dataclass(frozen=True)
class Term:
    """One process's time as leader. Its writes commit only while no other term has begun."""

    database: Database
    holder: int
    number: int

    @contextmanager
    def write(self) -> Iterator[Tx]:
        with self.database.write() as tx:
            yield tx
            # The shared lock makes a takeover wait for this commit. Taken last, it delays no renewal for long.
            current = tx.execute(select(leader.c.term, leader.c.holder).with_for_update(read=True)).one()
            if tuple(current) != (self.number, self.holder):
                raise NotLeader("this scheduler is no longer the leader")
