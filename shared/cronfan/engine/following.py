"""What a change to a run means for the runs that follow it. The caller holds the run's lock.

While a run is open, so are those that it feeds through `each`. Those that follow it with `after` are made when it has
succeeded, and become stale if it changes later.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from cronfan.engine import replacing, tiling
from cronfan.model import planning
from cronfan.model.gaps import UNSCHEDULED, Gap
from cronfan.model.run_states import RunState
from cronfan.model.schedules import Period
from cronfan.model.schedules.spans import span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.store.db.transaction import Tx
from cronfan.store.items import query as items
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.jobs.links import Link
from cronfan.store.runs import joins, result_reads, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Run

DISMISSED = "dismissed"
"""The reason of a skip for a period whose wait an operator has given up."""


def start_fed_runs(tx: Tx, run: Run, *, wait: bool = False) -> None:
    """`wait` is for the followers' job locks, here and below. Without it, a held one raises `jobs.Busy`."""
    for link in links.from_parent(tx, run.job):
        if link.each:
            _feed_run(tx, link, run, wait=wait)
            continue
        # A follower with `after` may have been run by hand, ahead of this parent.
        early = runs.find(tx, link.follower, run.period.key, lock=True)
        if early and early.life.started and not early.life.pruned:
            run_transitions.mark_stale(tx, early)


def converge(tx: Tx, job: str, period: str, *, wait: bool = False) -> bool:
    """Give the period the runs of the job's present pipeline, each fed by its parent's. Returns if any changed."""
    chain = [job]
    while link := links.feeding(tx, chain[0]):
        chain.insert(0, link.parent)
    found = (runs.find(tx, name, period, lock=True) for name in chain)
    first = next((run for run in found if run and run.life.started and not run.life.pruned), None)
    return first is not None and _converge_below(tx, first, wait=wait)


def _converge_below(tx: Tx, run: Run, *, wait: bool) -> bool:
    changed = False
    for link in links.from_parent(tx, run.job):
        if link.each:
            changed |= _feed_run(tx, link, run, wait=wait)
    return changed


def _feed_run(tx: Tx, link: Link, parent: Run, *, wait: bool) -> bool:
    """Returns whether the follower's run, or one below it, was new or hung on another parent."""
    jobs.locked(tx, link.follower, wait=wait)
    run = runs.find(tx, link.follower, parent.period.key, lock=True)
    if run is None:
        if tiling.folded(tx, link.follower, parent):
            return False
        start_fed_runs(tx, run_transitions.create_fed(tx, link.follower, parent), wait=wait)
    elif run.life.pruned:
        return False
    elif run.parent_run_id == parent.id:
        return _converge_below(tx, run, wait=wait)
    else:
        _expect_items(tx, attached := run_transitions.attach(tx, run, parent))
        if not run.life.is_open:
            outdate_followers(tx, attached)
        _converge_below(tx, attached, wait=wait)
    return True


def reopen(tx: Tx, run: Run) -> None:
    """Some of the run's items were cancelled, which may change how it and the runs that it feeds end."""
    if run.life.pruned:
        run_transitions.prune_cancelled(tx, run)
    elif not run.life.is_open:
        _reopen_fed_runs(tx, run_transitions.reopen(tx, run))


def cancel(tx: Tx, run: Run) -> None:
    """The runs that it feeds go on: who was billed is still mailed."""
    # A redo counts as carried out while its items wait for fresh payloads, which now do not come.
    if run.refreshing and not parents_ended_by(tx, run, items.earliest_start(tx, run.job, run.id) or tx.now):
        run = run_transitions.mark_stale(tx, run)
    _reopen_fed_runs(tx, run_transitions.cancel(tx, run))


def revive(tx: Tx, run: Run) -> None:
    """Some of the run's items were queued."""
    _expect_items(tx, run := run_transitions.revive(tx, run))
    outdate_followers(tx, run)


def refresh(tx: Tx, run: Run) -> None:
    """A run that was fed goes over to its job's source, which then also gives the keys that a failed parent owes it."""
    is_short = run.parent_run_id is not None and not runs.get(tx, run.parent_run_id).life.succeeded
    run = run_transitions.detach(tx, run)
    _expect_items(tx, run_transitions.refresh(tx, run_transitions.rescan(tx, run) if is_short else run))


def resume(tx: Tx, run: Run) -> None:
    _expect_items(tx, run_transitions.resume(tx, run))
    _outdate_readers(tx, run)


def rescan(tx: Tx, run: Run) -> Run:
    """Nothing is stale until the scan finds a new key."""
    _expect_items(tx, run := run_transitions.rescan(tx, run))
    return run


def outdate_followers(tx: Tx, run: Run) -> None:
    """Mark as stale the started runs that follow with `after`, or have read, this one or one that it feeds."""
    _outdate_readers(tx, run)
    for follower in followers(tx, run):
        if follower.parent_run_id is not None:
            outdate_followers(tx, follower)
        elif follower.life.started:
            run_transitions.mark_stale(tx, follower)


def _outdate_readers(tx: Tx, run: Run) -> None:
    for reader in runs.by_id(tx, result_reads.readers(tx, run.id), lock=True).values():
        run_transitions.mark_stale(tx, reader)


def dismiss_failure(tx: Tx, run: Run) -> None:
    """Also that of the runs which it feeds, if they failed, or were cancelled, only because this one did."""
    follow(tx, run := run_transitions.dismiss_failure(tx, run), wait=True)
    for fed in _fed_runs(tx, run):
        if fed.state is run.state and fed.counts and not fed.counts.dead and not fed.dismissed_at:
            dismiss_failure(tx, fed)


def skip(tx: Tx, job: str, gap: Gap, reason: str, *, wait: bool = False) -> None:
    """Record a skip for a job whose lock the caller holds, and for all that follow it."""
    recorded = skips.record(tx, job, gap, reason)
    for link in links.from_parent(tx, job) if recorded else ():
        jobs.locked(tx, link.follower, wait=wait)
        for part, why in recorded:
            skip(tx, link.follower, part, why if why == UNSCHEDULED else "parent_skipped", wait=wait)


def follow(tx: Tx, parent: Run, *, wait: bool = False) -> None:
    """A run has closed or was dismissed: give its followers their runs, or their skips."""
    for link in links.from_parent(tx, parent.job):
        follow_link(tx, link, parent, wait=wait)


def follow_link(tx: Tx, link: Link, parent: Run, *, wait: bool = False) -> None:
    name, period = link.follower, parent.period
    if not parent.life.usable and not _why_given_up(parent):
        return
    if link.each and parent.life.usable:
        # The link may have come after the leader last looked at the open run.
        _feed_run(tx, link, parent, wait=wait)
        return
    job = jobs.locked(tx, name, wait=wait)
    if runs.find(tx, name, period.key) is not None:
        return
    found = {each: runs.find(tx, each.parent, period.key) for each in links.to_follower(tx, name)}
    parents = {each.parent: run for each, run in found.items() if run or not _joined_too_late(tx, each, parent)}
    reasons = [_why_given_up(run) if run else _why_absent(tx, other, parent) for other, run in parents.items()]
    if reason := next(filter(None, reasons), None):
        skip(tx, name, parent.gap, reason, wait=wait)
        return
    if link.each:
        return
    succeeded = [run.id for run in parents.values() if run and run.life.usable]
    if len(succeeded) < len(parents) and skips.reason_for(tx, name, period, parent.kind) == DISMISSED:
        return
    skips.withdraw(tx, name, period, parent.kind)
    if len(succeeded) < len(parents):
        joins.note(tx, name, succeeded or [parent.id])
        return
    if job.orphaned:
        # It catches up when it is back in the code.
        links.set_checked(tx, link, min(link.checked_until, parent.finished_at or tx.now))
        return
    definition = job.definition
    on_time = not parent.life.reopened and parent.created_at - due_at(period) <= timedelta(seconds=definition.grace)
    just_finished = parent.finished_at == tx.now
    if definition.overlap == "skip" and on_time and just_finished and runs.open_counts(tx, [name])[name][1]:
        skip(tx, name, parent.gap, "overlap", wait=wait)
    else:
        tiling.add_following_run(tx, name, parent)
        replacing.check_run(tx, job, period.key)


def parents(tx: Tx, run: Run) -> list[Run]:
    """The runs, of the same period, that this one follows."""
    return list(filter(None, (runs.find(tx, link.parent, run.period.key) for link in links.to_follower(tx, run.job))))


def parents_ended_by(tx: Tx, run: Run, moment: datetime) -> bool:
    """Its parents, and the runs whose results it has read."""
    inputs = [*parents(tx, run), *runs.by_id(tx, result_reads.read_by(tx, run.id)).values()]
    return not any(each.life.is_open or each.half_repaired or (each.finished_at or moment) > moment for each in inputs)


def followers(tx: Tx, run: Run, *, lock: bool = True) -> Iterator[Run]:
    for link in links.from_parent(tx, run.job):
        follower = runs.find(tx, link.follower, run.period.key, lock=lock)
        if follower is None or follower.life.pruned:
            continue
        if link.each:
            # One that hangs on another parent is attached to this one when the period converges.
            yield from [follower] if follower.parent_run_id == run.id else []
        elif follower.parent_run_id and follower.life.usable:
            # It was fed through `each`, and now follows with `after`.
            yield run_transitions.detach(tx, follower) if lock else replace(follower, parent_run_id=None)
        else:
            yield follower


def first_pruned(tx: Tx, run: Run) -> Run | None:
    """This run if it has begun to be pruned, or else one downstream that has."""
    if run.life.pruned:
        return run
    downstream = (runs.find(tx, link.follower, run.period.key) for link in links.from_parent(tx, run.job))
    return next(filter(None, (first_pruned(tx, follower) for follower in downstream if follower)), None)


def bars_retry(tx: Tx, run: Run) -> Run | None:
    """The pruned run that could not hear of a retry. A failure that is still a problem can always be mended."""
    return first_pruned(tx, run) if run.life.pruned or run.dismissed_at else None


def _fed_runs(tx: Tx, run: Run) -> Iterator[Run]:
    return (follower for follower in followers(tx, run) if follower.parent_run_id is not None)


def _reopen_fed_runs(tx: Tx, run: Run) -> None:
    for fed in _fed_runs(tx, run):
        reopen(tx, fed)


def _expect_items(tx: Tx, run: Run) -> None:
    for fed in _fed_runs(tx, run):
        rescan(tx, fed)


def _why_given_up(run: Run) -> str | None:
    if run.life.is_open or run.life.usable:
        return None
    if run.state is RunState.CANCELLED:
        return "parent_cancelled"
    return "parent_dismissed" if run.state is RunState.FAILED and run.dismissed_at else None


def _why_absent(tx: Tx, job: str, sibling: Run) -> str | None:
    return "parent_skipped" if skips.reason_for(tx, job, sibling.period, sibling.kind) else None


def _joined_too_late(tx: Tx, link: Link, sibling: Run) -> bool:
    """Whether a job was added to `after` when the period had begun, and will never get a run for it."""
    return sibling.id <= link.last_run_id and not _is_coming(tx, link.parent, sibling.period)


def _is_coming(tx: Tx, name: str, period: Period) -> bool:
    if run := runs.find(tx, name, period.key):
        return run.life.is_open or run.awaits_repair
    job = jobs.get(tx, name)
    if job and job.cursor and (owed := planning.next_owed(job.cursor, job.definition.timetable)):
        return span_of(owed.period).start < span_of(period).end
    return any(_is_coming(tx, link.parent, period) for link in links.to_follower(tx, name))
