"""Keeping jobs with new options away from processes of format 1, which would drop their results and followers.

Those processes know only one way to leave a job alone, so such a job is stored as paused, and marked as `fenced` to
tell this from an operator's pause. The fence stays after they have gone, since one that comes back would claim items
before anyone noticed it. While one lives, the job also awaits the upgrade, and no process runs it.
"""

from collections.abc import Mapping

from sqlalchemy import exists, func, or_, select

from cronfan.model.definition import Definition
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import jobs, leader, workers

FORMAT = 2

# A dead worker counts until the leader has given it up, since it may only be frozen.
OLD_WORKER_LIVES = exists().where(workers.c.format < FORMAT)
_LEADER_IS_OLD = leader.c.holder.is_not(None) & (func.coalesce(leader.c.format_2_term, 0) != leader.c.term)
_OLD_PROCESS_LIVES = or_(OLD_WORKER_LIVES, exists().where(_LEADER_IS_OLD))
_HAS_NEW_OPTIONS = jobs.c.needs_format_2 | jobs.c.feeds
MUST_WAIT = _HAS_NEW_OPTIONS & _OLD_PROCESS_LIVES
_CHANGES = [
    (_HAS_NEW_OPTIONS & ~jobs.c.paused, {"paused": True, "fenced": True}),
    (~_HAS_NEW_OPTIONS & jobs.c.fenced, {"paused": False, "fenced": False}),
    (~jobs.c.awaits_upgrade & MUST_WAIT, {"awaits_upgrade": True}),
    (jobs.c.awaits_upgrade & ~MUST_WAIT, {"awaits_upgrade": False}),
]
OUT_OF_STEP = select(jobs.c.name).where(or_(*(condition for condition, _ in _CHANGES)))


def old_processes(tx: Tx) -> list[str]:
    """Their names, as `status` shows them."""
    names = select(workers.c.name).where(workers.c.format < FORMAT)
    return sorted([*tx.execute(names).scalars(), *tx.execute(select(leader.c.name).where(_LEADER_IS_OLD)).scalars()])


def define(tx: Tx, definitions: Mapping[str, Definition]) -> None:
    """Mark the jobs that have new options, and unmark the others of these."""
    for name, marked in tx.execute(select(jobs.c.name, jobs.c.needs_format_2).order_by(jobs.c.name)).all():
        definition = definitions.get(name)
        if definition and definition.needs_format_2 != marked:
            tx.execute(jobs.update().where(jobs.c.name == name).values(needs_format_2=not marked))
    review_holds(tx)


def old_leader_leaves_holds(tx: Tx) -> bool:
    """Whether a job must be held or released while the leader is of format 1, and will do neither."""
    return bool(tx.execute(select(leader.c.id).where(_LEADER_IS_OLD)).first() and tx.execute(OUT_OF_STEP).first())


def review_holds(tx: Tx) -> None:
    for name in tx.execute(OUT_OF_STEP.order_by(jobs.c.name)).scalars().all():
        hold_or_release(tx, name)


def hold_or_release(tx: Tx, job: str) -> None:
    for condition, values in _CHANGES:
        tx.execute(jobs.update().where(jobs.c.name == job, condition).values(values))
    tx.wake(job)
