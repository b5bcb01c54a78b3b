"""The periods for which a follower has no run yet, because the jobs before it have not got through them."""

from dataclasses import dataclass

from sqlalchemy import exists, select

from cronfan.model.run_states import Phase, RunState
from cronfan.model.schedules import Period
from cronfan.store import links, runs, skips
from cronfan.store.db.transaction import Tx
from cronfan.store.links import Link
from cronfan.store.tables import runs as table

_MOST_PER_PARENT = 100


@dataclass(frozen=True)
class Wait:
    period: Period
    parents: list[str]


def of_job(tx: Tx, job: str) -> list[Wait]:
    """Oldest first."""
    all_links, waits = links.to_follower(tx, job), {}
    for link in all_links:
        for parent in runs.by_id(tx, _unanswered_runs(tx, link, several=len(all_links) > 1)).values():
            key = parent.period.key
            if key in waits or skips.reason_for(tx, job, parent.period, parent.kind):
                continue
            found = {each.parent: runs.find(tx, each.parent, key) for each in all_links}
            if lacking := [name for name, run in found.items() if run is None or not run.life.succeeded]:
                waits[key] = Wait(parent.period, lacking)
    return sorted(waits.values(), key=lambda wait: wait.period.scheduled_at.timestamp())


def _unanswered_runs(tx: Tx, link: Link, *, several: bool) -> list[int]:
    c, follower = table.c, table.alias("follower").c
    query = select(c.id).where(c.job == link.parent)
    query = query.where(~exists().where(follower.job == link.follower, follower.period == c.period))
    if link.each:
        # A run that started before the follower was added will never feed it.
        return list(tx.execute(query.where(c.state == RunState.PENDING).limit(_MOST_PER_PARENT)).scalars())
    kinds = [c.phase == Phase.OPEN, (c.state == RunState.FAILED) & c.dismissed_at.is_(None)]
    if several:
        kinds.append((c.phase == Phase.CLOSED) & (c.state == RunState.SUCCEEDED) & (c.finished_at >= link.created_at))
    return [run_id for kind in kinds for run_id in tx.execute(query.where(kind).limit(_MOST_PER_PARENT)).scalars()]
