"""What a change to a run means for the runs that follow it. The caller holds the run's lock.

While a run is open, so are those that it feeds through `each`. Those that follow it with `after` are made when it has
succeeded, and become stale if it changes later.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from cronfan.model.gaps import Gap
from cronfan.model.run_states import RunState
from cronfan.model.schedules.timetable import due_at
from cronfan.store import jobs, links, run_transitions, runs, skips
from cronfan.store.db.transaction import Tx
from cronfan.store.links import Link
from cronfan.store.runs import Run


def start_fed_runs(tx: Tx, run: Run, *, wait: bool = False) -> None:
    """`wait` is for the followers' job locks, here and below. Without it, a held one raises `jobs.Busy`."""
    for link in links.from_parent(tx, run.job):
        if link.each:
            jobs.locked(tx, link.follower, wait=wait)
            if runs.find(tx, link.follower, run.period.key) is None:
                start_fed_runs(tx, run_transitions.create_fed(tx, link.follower, run), wait=wait)
            continue
        # A follower with `after` may have been run by hand, ahead of this parent.
        early = runs.find(tx, link.follower, run.period.key, lock=True)
        if early and early.life.started and not early.life.pruned:
            run_transitions.mark_stale(tx, early)


def reopen(tx: Tx, run: Run) -> None:
    """Some of the run's items were cancelled, which may change how it and the runs that it feeds end."""
    if not run.life.is_open and not run.life.pruned:
        _reopen_fed_runs(tx, run_transitions.reopen(tx, run))


def cancel(tx: Tx, run: Run) -> None:
    """The runs that it feeds go on: who was billed is still mailed."""
    _reopen_fed_runs(tx, run_transitions.cancel(tx, run))


def revive(tx: Tx, run: Run) -> None:
    """Some of the run's items were queued."""
    _expect_items(tx, run := run_transitions.revive(tx, run))
    outdate_followers(tx, run)


def resume(tx: Tx, run: Run) -> None:
    _expect_items(tx, run_transitions.resume(tx, run))


def rescan(tx: Tx, run: Run) -> Run:
    """Nothing is stale until the scan finds a new key."""
    _expect_items(tx, run := run_transitions.rescan(tx, run))
    return run


def outdate_followers(tx: Tx, run: Run) -> None:
    """Mark as stale the started runs that follow this one, or one that it feeds, with `after`."""
    for follower in followers(tx, run):
        if follower.parent_run_id is not None:
            outdate_followers(tx, follower)
        elif follower.life.started:
            run_transitions.mark_stale(tx, follower)


def dismiss_failure(tx: Tx, run: Run) -> None:
    """Also that of the runs which it feeds, if they failed only because this one did."""
    follow(tx, run := run_transitions.dismiss_failure(tx, run), wait=True)
    for fed in _fed_runs(tx, run):
        if fed.state is RunState.FAILED and fed.counts and not fed.counts.dead and not fed.dismissed_at:
            dismiss_failure(tx, fed)


def skip(tx: Tx, job: str, gap: Gap, reason: str, *, wait: bool = False) -> None:
    """Record a skip for a job whose lock the caller holds, and for all that follow it."""
    recorded = skips.record(tx, job, gap, reason)
    for link in links.from_parent(tx, job) if recorded else ():
        jobs.locked(tx, link.follower, wait=wait)
        for part in recorded:
            if part.timetable or not skips.reason_for(tx, link.follower, part.first, runs.Kind.UNIT):
                skip(tx, link.follower, part, "parent_skipped", wait=wait)


def follow(tx: Tx, parent: Run, *, wait: bool = False) -> None:
    """A run has closed or was dismissed: give its followers their runs, or their skips."""
    for link in links.from_parent(tx, parent.job):
        follow_link(tx, link, parent, wait=wait)


def follow_link(tx: Tx, link: Link, parent: Run, *, wait: bool = False) -> None:
    name, period = link.follower, parent.period
    if not parent.life.succeeded and not _why_given_up(parent):
        return
    job = jobs.locked(tx, name, wait=wait)
    if runs.find(tx, name, period.key) is not None:
        return
    parents = {each.parent: runs.find(tx, each.parent, period.key) for each in links.to_follower(tx, name)}
    reasons = [_why_given_up(run) if run else _why_absent(tx, other, parent) for other, run in parents.items()]
    if reason := next(filter(None, reasons), None):
        if not skips.reason_for(tx, name, period, parent.kind):
            skip(tx, name, Gap(period, period, 1), reason, wait=wait)
        return
    if link.each:
        return
    skips.withdraw(tx, name, period, parent.kind)
    if not all(run and run.life.succeeded for run in parents.values()):
        return
    if job.orphaned:
        # It catches up when it is back in the code.
        links.set_checked(tx, link, min(link.checked_until, parent.finished_at or tx.now))
        return
    definition = job.definition
    on_time = not parent.life.reopened and parent.created_at - due_at(period) <= timedelta(seconds=definition.grace)
    just_finished = parent.finished_at == tx.now
    if definition.overlap == "skip" and on_time and just_finished and runs.open_counts(tx, name)[1]:
        skip(tx, name, Gap(period, period, 1), "overlap", wait=wait)
    else:
        run_transitions.create(tx, name, period, parent.kind, parent.trace)


def parents(tx: Tx, run: Run) -> list[Run]:
    """The runs, of the same period, that this one follows."""
    return list(filter(None, (runs.find(tx, link.parent, run.period.key) for link in links.to_follower(tx, run.job))))


def parents_ended_by(tx: Tx, run: Run, moment: datetime) -> bool:
    return not any(
        each.life.is_open or each.half_repaired or (each.finished_at or moment) > moment for each in parents(tx, run)
    )


def followers(tx: Tx, run: Run, *, lock: bool = True) -> Iterator[Run]:
    for link in links.from_parent(tx, run.job):
        follower = runs.find(tx, link.follower, run.period.key, lock=lock)
        if follower is not None and not follower.life.pruned:
            yield follower


def first_pruned(tx: Tx, run: Run) -> Run | None:
    """This run if it has begun to be pruned, or else one downstream that has."""
    if run.life.pruned:
        return run
    downstream = (runs.find(tx, link.follower, run.period.key) for link in links.from_parent(tx, run.job))
    return next(filter(None, (first_pruned(tx, follower) for follower in downstream if follower)), None)


def _fed_runs(tx: Tx, run: Run) -> Iterator[Run]:
    return (follower for follower in followers(tx, run) if follower.parent_run_id is not None)


def _reopen_fed_runs(tx: Tx, run: Run) -> None:
    for fed in _fed_runs(tx, run):
        reopen(tx, fed)


def _expect_items(tx: Tx, run: Run) -> None:
    for fed in _fed_runs(tx, run):
        rescan(tx, fed)


def _why_given_up(run: Run) -> str | None:
    if run.life.is_open:
        return None
    if run.state is RunState.CANCELLED:
        return "parent_cancelled"
    return "parent_dismissed" if run.state is RunState.FAILED and run.dismissed_at else None


def _why_absent(tx: Tx, job: str, sibling: Run) -> str | None:
    return "parent_skipped" if skips.reason_for(tx, job, sibling.period, sibling.kind) else None
