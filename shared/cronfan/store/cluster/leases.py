"""The lease that makes one scheduler the leader."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from cronfan.errors import NotLeader
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import lease

_LEASE = select(lease.c.term, lease.c.holder, lease.c.name, lease.c.elected_at, lease.c.expires_at)
# The shared lock makes a takeover wait for this commit. Taken last, it delays no renewal for long.
_FENCE = select(lease.c.term, lease.c.holder, lease.c.expires_at).with_for_update(read=True)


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
    return Lease(*tx.execute(_LEASE.with_for_update() if lock else _LEASE).one())


def take(tx: Tx, holder: int, name: str, seconds: float) -> int | None:
    """Start a new term, unless another process holds the lease."""
    found = read(tx, lock=True)
    if found.held(tx.now) and found.holder != holder:
        return None
    if found.holder not in (None, holder):
        tx.evict(found.holder)
    until = tx.now + timedelta(seconds=seconds)
    tx.execute(
        lease.update().values(term=found.term + 1, holder=holder, name=name, elected_at=tx.now, expires_at=until)
    )
    return found.term + 1


def renew(tx: Tx, holder: int, term: int, seconds: float, *, seen: datetime | None) -> datetime | None:
    """Returns the lease's new end. It is refused unless the stored end is still the one last `seen`."""
    mine = lease.update().where(lease.c.term == term, lease.c.holder == holder, lease.c.expires_at == seen)
    until = tx.now + timedelta(seconds=seconds)
    return until if tx.execute(mine.values(expires_at=until)).rowcount else None


def resign(tx: Tx, holder: int) -> None:
    tx.execute(lease.update().where(lease.c.holder == holder).values(holder=None, name=None, expires_at=None))


def jobs_defined_at(tx: Tx, *, lock: bool = False) -> datetime | None:
    query = select(lease.c.jobs_defined_at)
    moment: datetime | None = tx.execute(query.with_for_update() if lock else query).scalar_one()
    return moment


def mark_jobs_defined(tx: Tx, moment: datetime | None) -> datetime:
    """Returns what was stored: `moment`, or else a time later than the last, even if the clock was set back."""
    if moment is None:
        moment = max(tx.now, (jobs_defined_at(tx, lock=True) or tx.now) + timedelta(milliseconds=1))
    tx.execute(lease.update().values(jobs_defined_at=moment))
    return moment


class Term:
    """One process's time as leader. Its writes commit only while no other term has begun.

    A restore or a failover can bring back an earlier state of this same term, whose ids are then used again. The
    lease ends sooner in that state than the leader knows it to, and that ends the term and all that it remembers.
    """

    def __init__(self, database: Database, holder: int, number: int, expires_at: datetime | None = None) -> None:
        self.database, self.holder, self.number = database, holder, number
        self.expires_at = expires_at
        """The lease's end as it was last committed, known only to the process that renews it."""
        self.ended = threading.Event()
        self.reconciled_at: dict[str, datetime] = {}
        """When the reconciler found no item of these jobs in need of a message. The relay strikes a job out."""

    @contextmanager
    def write(self) -> Iterator[Tx]:
        with self.database.write() as tx:
            yield tx
            self._fence(tx)

    def _fence(self, tx: Tx) -> None:
        known = self.expires_at
        number, holder, expires_at = tx.execute(_FENCE).one()
        if (number, holder) != (self.number, self.holder) or (known and expires_at < known):
            self.ended.set()
        if self.ended.is_set():
            raise NotLeader("this scheduler is no longer the leader")
