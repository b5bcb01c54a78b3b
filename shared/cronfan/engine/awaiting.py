"""`after` on a job with a schedule of its own: a month's run stays pending until its days are in.

Once started, the month counts as a reader of those runs, so a repair of one makes it stale, and they are kept for it.
"""

from collections import defaultdict
from collections.abc import Sequence

from cronfan.engine import lacking
from cronfan.model import lacks, retention
from cronfan.model.definition import Definition
from cronfan.model.facts import Wait
from cronfan.model.lacks import Lack
from cronfan.model.run_states import Stage
from cronfan.model.schedules.spans import span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import approvals, period_waits, result_reads
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.approvals import Subject
from cronfan.store.runs.query import Run


def inputs_if_ready(tx: Tx, run: Run, definition: Definition) -> list[int] | None:
    """For a locked, pending run: the ids of the usable runs in its period, or None if it has to wait."""
    if not definition.awaits:
        return []
    if (usable := _judge(tx, run, definition)) is None:
        return None
    # Under their locks, a repair has either raised a revision already, or will find this reader.
    locked = runs.by_id(tx, [each.id for each in usable], lock=True)
    unchanged = all(each.id in locked and locked[each.id].revision == each.revision for each in usable)
    return list(locked) if unchanged else None


def check(tx: Tx, run_id: int) -> bool:
    """Look again at a run that waits. Returns whether its wait is over."""
    run = runs.by_id(tx, [run_id], lock=True).get(run_id)
    if run is None or run.life.stage is not Stage.PENDING:
        period_waits.remove(tx, run_id)
        return False
    return _judge(tx, run, jobs.definition_or_default(tx, run.job)) is not None


def approve(tx: Tx, run: Run) -> None:
    """The starter looks again, since other periods may still be coming."""
    approvals.answer(tx, run.id, approvals.Answer.GRANTED, Subject.PERIODS)
    period_waits.remove(tx, run.id)


def outdate(tx: Tx, finished: Run, definition: Definition) -> None:
    """An awaited run has finished. A run that was approved without it, and so is not its reader, is stale now."""
    readers = result_reads.readers(tx, finished.id)
    for later in filter(None, (holding(tx, name, finished) for name in definition.awaited_by)):
        if later.life.started and not later.life.pruned and later.id not in readers:
            run_transitions.mark_stale(tx, runs.get(tx, later.id, lock=True))


def keeps(tx: Tx, run: Run, definition: Definition) -> bool:
    """Whether a day's items must stay for its month, whose run or repair reads them."""
    for job in filter(None, (jobs.get(tx, name) for name in definition.awaited_by if run.covers.length)):
        if later := holding(tx, job.name, run):
            if not later.life.pruned:
                return True
        elif job.cursor and not job.orphaned and (job.cursor.covered or run.covers.start) < run.covers.end:
            return True
        elif tx.now < run.covers.end + retention.keep(jobs.read_or_default(job.definition_json)):
            # The month was skipped, and may be backfilled.
            return True
    return False


def holding(tx: Tx, job: str, part: Run) -> Run | None:
    """The job's run in whose period the other one lies."""
    return runs.holding(tx, job, part.covers.end) if part.covers.length else None


def longer_runs(tx: Tx, run: Run) -> list[Run]:
    """Those that wait for this one, or have, and can still be repaired."""
    found = (holding(tx, name, run) for name in jobs.definition_or_default(tx, run.job).awaited_by)
    return [later for later in found if later and not later.life.pruned]


def shorter_runs(tx: Tx, run: Run) -> list[Run]:
    """Those that this one waits for, or has."""
    awaited = jobs.definition_or_default(tx, run.job).awaits
    return [each for name in awaited for each in runs.ending_in(tx, name, span_of(run.period))]


def waits(tx: Tx) -> dict[str, list[Wait]]:
    """By job, oldest first."""
    found, by_job = period_waits.of_pending_runs(tx), defaultdict(list)
    for run in sorted(runs.by_id(tx, found).values(), key=lambda each: due_at(each.period)):
        fix = next(filter(None, found[run.id].values()), None)
        by_job[run.job].append(Wait(run.period, list(found[run.id]), fix=fix))
    return by_job


def _judge(tx: Tx, run: Run, definition: Definition) -> list[Run] | None:
    """Store what the run waits for. If that is nothing, return the usable runs in its period."""
    found = {parent: lacking.find(tx, parent, span_of(run.period)) for parent in definition.awaits}
    approved_at = approvals.granted_for(tx, run.id, Subject.PERIODS)
    fixes: dict[str, str | None] = {}
    for parent, (_, its) in found.items():
        if awaited := [lack for lack in its if not lack.is_accepted(approved_at)]:
            fixes[parent] = next((lack.fix for lack in awaited if lack.why != "coming"), None)
    period_waits.put(tx, run.id, fixes)
    if any(fixes.values()):
        _ask(tx, run, [lack for _, its in found.values() for lack in its if lack.why != "coming"])
    elif approved_at is None:
        approvals.remove(tx, run.id, Subject.PERIODS)
    return None if fixes else [each for its, _ in found.values() for each in its if each.life.usable]


def _ask(tx: Tx, run: Run, held: Sequence[Lack]) -> None:
    """The time of the question stays while it is the same, and bounds what an approval accepts."""
    reason = lacks.in_words(run.period.key, list({str(lack): lack for lack in held}.values()))
    asked = [each for each in approvals.waiting(tx, run.job)[run.job] if (each.run_id, each.reason) == (run.id, reason)]
    if not asked or not all(lack.is_accepted(asked[0].since) for lack in held):
        approvals.ask(tx, run.job, run.id, reason, Subject.PERIODS)
