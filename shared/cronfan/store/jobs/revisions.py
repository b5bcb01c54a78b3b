"""Stored revisions. No index is unique, so an app's open transaction that adds one holds up nobody."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import timedelta

from sqlalchemy import func, select

from cronfan.model.privacy.fields import PrivateFields
from cronfan.model.revisions import Revision, Stored, read_revision
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.schema.tables import jobs, revisions

_WHICH = "FROM cronfan_revisions WHERE job = :job AND fingerprint = :fingerprint"
_INSERT = "INSERT INTO cronfan_revisions (job, fingerprint, contract) VALUES (:job, :fingerprint, :contract)"
_c = revisions.c


def begin_writing(sql: Sql) -> None:
    """On SQLite, a transaction that begins with a read fails at its first write if another has written meanwhile."""
    if not sql.dialect.concurrent_writers:
        sql.rows("DELETE FROM cronfan_revisions WHERE id < 0")


def add_missing(sql: Sql, job: str, revision: Revision) -> bool:
    """In plain SQL, for the caller's transaction. Returns whether it was new."""
    which = {"job": job, "fingerprint": revision.fingerprint}
    begin_writing(sql)
    if is_new := not sql.rows(f"SELECT id {_WHICH}", which):
        sql.rows(_INSERT, which | {"contract": revision.to_json()})
    return is_new


def add_all(tx: Tx, by_job: Mapping[str, Revision]) -> None:
    known = set(map(tuple, tx.execute(select(_c.job, _c.fingerprint))))
    new = {job: revision for job, revision in by_job.items() if (job, revision.fingerprint) not in known}
    if rows := [{"job": job, "fingerprint": each.fingerprint, "contract": each.to_json()} for job, each in new.items()]:
        tx.execute(revisions.insert(), rows)


def make_current(tx: Tx, by_job: Mapping[str, Revision]) -> None:
    """They become later than all others, even if the clock was set back."""
    current = dict(tx.execute(select(jobs.c.name, jobs.c.revision)).all())
    last = tx.execute(select(func.max(_c.current_at))).scalar()
    moment = max(tx.now, last + timedelta(milliseconds=1)) if last else tx.now
    ids = {(job, fingerprint): row_id for row_id, job, fingerprint in tx.execute(select(_c.id, _c.job, _c.fingerprint))}
    for job, revision in sorted(by_job.items()):
        if current[job] != revision.fingerprint:
            tx.execute(jobs.update().where(jobs.c.name == job).values(revision=revision.fingerprint))
            tx.execute(revisions.update().where(_c.id == ids[job, revision.fingerprint]).values(current_at=moment))


def of_jobs(tx: Tx, names: Collection[str]) -> dict[tuple[str, int], Stored]:
    """By job and fingerprint."""
    found: dict[tuple[str, int], Stored] = {}
    query = select(_c.job, _c.fingerprint, _c.contract, _c.current_at).where(_c.job.in_(list(names)))
    # Of two rows for one revision, that which was current last is read last.
    for job, fingerprint, contract, current_at in tx.execute(query.order_by(_c.current_at.is_not(None), _c.current_at)):
        found[job, fingerprint] = Stored(read_revision(contract), current_at)
    return found


def private_fields(tx: Tx) -> defaultdict[str, PrivateFields]:
    """By job. A field that any revision has marked stays private, so a rollback shows nothing."""
    found = defaultdict[str, PrivateFields](PrivateFields)
    for job, contract in tx.execute(select(_c.job, _c.contract).where(_c.contract.like('%"private":[[%'))):
        found[job] = PrivateFields(*map(frozenset.union, found[job], read_revision(contract).private_fields))
    return found
