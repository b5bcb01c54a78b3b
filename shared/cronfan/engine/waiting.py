"""The periods in which a job waits for the runs of others, and whether those will ever come.

It takes the same few statements for one job or for all, however long their history is.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

from cronfan.errors import ConfigError, UsageError
from cronfan.model.facts import DeadEnd, Wait
from cronfan.model.run_states import RunState
from cronfan.model.schedules.timetable import due_at
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import links
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.jobs.links import Link
from cronfan.store.runs import joins, result_reads
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import Run

_MOST_PER_JOB = 200


def of_job(tx: Tx, job: str) -> list[Wait]:
    """The periods for which a follower has no run yet. Oldest first."""
    return _Waits(tx, {}, joins.awaited(tx, _MOST_PER_JOB, job), []).by_job()[job]


def of_all(tx: Tx, stored: Mapping[str, StoredJob]) -> dict[str, list[Wait]]:
    """Those of the followers with `after`, and the periods in which a run waits for results."""
    return _Waits(tx, stored, joins.awaited(tx, _MOST_PER_JOB), result_reads.waiting(tx)).by_job()


def awaited_run(tx: Tx, job: str, period: str) -> Run | None:
    """If the job waits with `after` to get its run for the period: a parent's run for it."""
    if links.feeding(tx, job) or period not in {wait.period.key for wait in of_job(tx, job)}:
        return None
    return next(filter(None, (runs.find(tx, link.parent, period) for link in links.to_follower(tx, job))), None)


class _Waits:
    def __init__(
        self, tx: Tx, stored: Mapping[str, StoredJob], followers: list[tuple[str, int]], readers: list[tuple[int, int]]
    ) -> None:
        self._stored, self._links = stored, defaultdict[str, list[Link]](list)
        for link in links.everything(tx) if followers or readers else ():
            self._links[link.follower].append(link)
        known = runs.by_id(tx, {*(run_id for _, run_id in followers), *(run_id for pair in readers for run_id in pair)})
        self._followers = [(name, known[run_id]) for name, run_id in followers if run_id in known]
        self._reads = defaultdict[tuple[str, str], list[Run]](list)
        for reader, run in ((known[reader_id], known[run_id]) for reader_id, run_id in readers):
            self._reads[reader.job, run.period.key].append(run)
        parents = {link.parent for its in self._links.values() for link in its}
        found = runs.of_periods(tx, parents, {run.period.key for run in known.values()})
        self._runs = {(run.job, run.period.key): run for run in (*known.values(), *found)}

    def by_job(self) -> dict[str, list[Wait]]:
        waits = defaultdict[str, list[Wait]](list)
        for (name, _), sibling in {(name, run.period.key): run for name, run in self._followers}.items():
            waits[name] += self._of_follower(name, sibling)
        for (name, _), read in self._reads.items():
            dead_end = next(filter(None, (self._never_ready(name, run) for run in read)), None)
            waits[name].append(Wait(read[0].period, sorted(run.job for run in read), dead_end))
        for its in waits.values():
            its.sort(key=lambda wait: due_at(wait.period))
        return waits

    def _of_follower(self, name: str, sibling: Run) -> Iterator[Wait]:
        found = {link: self._runs.get((link.parent, sibling.period.key)) for link in self._links[name]}
        since = max([*(link.created_at for link in found), *(_ended_at(run) for run in found.values() if run)])
        lacking = {
            link: self._never_made(link.parent, sibling, since)
            for link, run in found.items()
            if run is None or not run.life.usable
        }
        # A parent that joined when the period had begun, and will not run it, is not waited for.
        lacking = {link: end for link, end in lacking.items() if not end or sibling.id > link.last_run_id} or lacking
        if lacking:
            dead_end = next(iter(lacking.values())) if all(lacking.values()) else None
            yield Wait(sibling.period, [link.parent for link in lacking], dead_end)

    def _never_made(self, name: str, sibling: Run, since: datetime) -> DeadEnd | None:
        """Names this job, or the one before it, if it will never get a run for the sibling's period by itself."""
        key = sibling.period.key
        if (name, key) in self._runs or name not in self._stored:
            return None
        if not self._links[name]:
            return self._never_planned(self._stored[name], sibling, since)
        for link in self._links[name]:
            if dead_end := self._never_made(link.parent, sibling, since):
                return dead_end
        found = [(link, self._runs.get((link.parent, key))) for link in self._links[name]]
        if not all(run and _has_passed(link, run) for link, run in found):
            return None
        by_hand = not any(link.each and run and run.life.pruned for link, run in found)
        return DeadEnd("not_run" if by_hand else "no_such_period", name, since)

    @staticmethod
    def _never_planned(job: StoredJob, sibling: Run, since: datetime) -> DeadEnd | None:
        try:
            timetable = job.definition.timetable
            period = timetable and timetable.find(sibling.period.key)
        except ConfigError:
            return None
        except UsageError:
            # Under an earlier schedule, it may still owe the period.
            owes = sibling.kind is not runs.Kind.LABEL and job.next_at and job.next_at <= due_at(sibling.period)
            return None if owes else DeadEnd("no_such_period", job.name, since)
        return None if period and job.next_at and job.next_at <= due_at(period) else DeadEnd("not_run", job.name, since)

    def _never_ready(self, reader: str, run: Run) -> DeadEnd | None:
        """A failed run is a problem of its own, and an open one has its own bounds."""
        key, chain = run.period.key, [run]
        if run.life.is_open:
            for each in chain:
                awaited = [*self._reads.get((each.job, key), ()), *self._feeder(each)]
                chain += [other for other in awaited if other.life.is_open and other.id not in {r.id for r in chain}]
            return DeadEnd("circle", run.job, run.created_at) if reader in {each.job for each in chain} else None
        for each in chain:
            chain += [feeder for feeder in self._feeder(each) if feeder.state is RunState.CANCELLED]
        return DeadEnd("cancelled", chain[-1].job, _ended_at(run)) if run.state is RunState.CANCELLED else None

    def _feeder(self, run: Run) -> list[Run]:
        found = (self._runs.get((link.parent, run.period.key)) for link in self._links[run.job] if link.each)
        return list(filter(None, found))


def _has_passed(link: Link, parent: Run) -> bool:
    """Whether the moment is over at which the parent's run gives its followers theirs."""
    return parent.life.started if link.each else parent.life.usable or not (parent.life.is_open or parent.awaits_repair)


def _ended_at(run: Run) -> datetime:
    return run.finished_at or run.created_at
