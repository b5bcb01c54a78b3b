"""Which run has read the results of which, or waits to. No link need join the two."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import exists, select

from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.runs.usable import is_usable
from cronfan.store.schema.tables import NO_RUN, result_reads, runs

_c, _read, _reader = result_reads.c, runs.alias("source_run").c, runs.alias("reader").c
_NOT_READY = (_read.phase == Phase.OPEN) | (~is_usable(_read) & _read.dismissed_at.is_(None))
WAITING = select(_c.reader_run_id, _c.run_id).where(
    _reader.phase == Phase.OPEN,
    _reader.state != RunState.CANCELLED,
    _c.reader_run_id == _reader.id,
    exists().where(_read.id == _c.run_id, _NOT_READY),
)


def has_unready_input(reader_run_id: Any) -> Any:
    """For a query: whether a run whose results that one was given is under repair, or has failed since.

    A cancelled one does not count. Nothing would show that wait, whereas a reader's wait for it is a problem.
    """
    may_come = (_read.phase == Phase.OPEN) | (_read.state != RunState.CANCELLED)
    return exists().where(_c.reader_run_id == reader_run_id, _c.given, _read.id == _c.run_id, _NOT_READY, may_come)


def ask(tx: Tx, pairs: Collection[tuple[int, int]]) -> None:
    """Each pair has the id of a run, and that of its reader's run. A reader that has none is passed over."""
    if rows := [{"run_id": run, "reader_run_id": reader} for run, reader in sorted(pairs) if reader != NO_RUN]:
        tx.insert_missing(result_reads, rows)


def give(tx: Tx, run_ids: Collection[int], reader_run_id: int) -> None:
    if run_ids:
        ask(tx, [(run_id, reader_run_id) for run_id in run_ids])
        pairs = tx.dialect.is_in(_c.run_id, run_ids), _c.reader_run_id == reader_run_id
        tx.execute(result_reads.update().where(*pairs).values(given=True))


def readers(tx: Tx, run_id: int) -> list[int]:
    """The runs that have been given this one's results."""
    return list(tx.execute(select(_c.reader_run_id).where(_c.run_id == run_id, _c.given)).scalars())


def read_by(tx: Tx, reader_run_id: int) -> list[int]:
    return list(tx.execute(select(_c.run_id).where(_c.reader_run_id == reader_run_id, _c.given)).scalars())


def waiting(tx: Tx) -> list[tuple[int, int]]:
    """The ids of each open run that waits for results, and of the run that it waits for."""
    return list(tx.execute(WAITING))


def is_needed(tx: Tx, run_id: int) -> bool:
    """Whether a reader of the run has yet to end, or is to be redone."""
    query = select(_reader.id).where(_c.run_id == run_id, _reader.id == _c.reader_run_id)
    return tx.execute(query.where((_reader.phase == Phase.OPEN) | _reader.stale_since.is_not(None))).first() is not None


def forget(tx: Tx, run_ids: Collection[int]) -> None:
    """For runs that can no longer change."""
    if run_ids:
        tx.execute(result_reads.delete().where(tx.dialect.is_in(_c.run_id, run_ids)))
