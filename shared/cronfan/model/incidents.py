"""Problems, grouped by their cause. The dashboard, `status` and the alerts each show one entry per incident."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from cronfan.model.facts import Facts, JobFacts
from cronfan.model.problems import ON_PURPOSE, Kind, Problem, Problems

FAILURE = "failure"
"""The cause of all problems that come from the errors of one job's handler or source."""
_FAILURES = frozenset({Kind.FAILED_RUN, Kind.FAILING, Kind.BLOCKED_GROUP, Kind.DEAD_ITEMS})
# A job that has one of these gets no further with any period, which explains why it or a follower is overdue.
_OBSTACLES = frozenset(
    {Kind.UNPLANNABLE, Kind.STALLED, Kind.FAILING, Kind.MISMATCH, Kind.HELD, Kind.NO_WORKER, Kind.ORPHANED, Kind.PAUSED}
)
_OF_SERVICES = Kind.NO_LEADER, Kind.NO_WORKER
_ORDER = {kind: place for place, kind in enumerate(Kind)}


@dataclass(frozen=True)
class Symptom:
    job: str | None
    """None if it concerns every job."""
    problem: Problem

    @property
    def key(self) -> str:
        """That of its incident, unless another problem explains it."""
        kind, job = self.problem.kind, self.problem.origin or self.job
        if job is None or kind is Kind.NO_WORKER:
            return kind.value
        return f"{FAILURE if kind in _FAILURES else kind} {job}"

    @property
    def title(self) -> str:
        return heading(self.problem.kind, self.job)


@dataclass(frozen=True)
class Incident:
    key: str
    """The cause, and after a space its job. It stays the same while symptoms come and go."""
    job: str | None
    problem: Problem
    """The one to mend."""
    error: str | None = None
    since: datetime | None = None
    latest: datetime | None = None
    """When it last grew."""
    holds_up: list[str] = field(default_factory=list)
    """The other jobs that wait for it."""
    others: list[Symptom] = field(default_factory=list)

    @property
    def symptoms(self) -> list[Symptom]:
        return [Symptom(self.job, self.problem), *self.others]

    @property
    def details(self) -> list[Symptom]:
        """The others that are worth reading: a follower fails in every period in which its parent has."""
        firsts = {(each.job, each.problem.kind): each for each in reversed(self.others)}
        return [each for each in self.others if not each.problem.origin or firsts[each.job, each.problem.kind] is each]

    @property
    def on_purpose(self) -> bool:
        return all(each.problem.kind in ON_PURPOSE for each in self.symptoms)

    @property
    def title(self) -> str:
        return heading(self.problem.kind, self.job)

    @property
    def further_error(self) -> str | None:
        """The error, unless the problem's message quotes it already."""
        return self.error if self.error and self.error not in self.problem.message else None


def heading(kind: str, job: str | None) -> str:
    words = kind.replace("_", " ")
    return f"{job}: {words}" if job else words.capitalize()


def group(facts: Facts, found: Problems) -> list[Incident]:
    """The gravest first."""
    symptoms = [Symptom(None, problem) for problem in found.system]
    symptoms += [Symptom(job, problem) for job, its in found.jobs.items() for problem in its]
    by_key, waiters = defaultdict(list), _waiters(facts) if symptoms else {}
    for symptom in symptoms:
        by_key[_root(symptom, found).key].append(symptom)
    incidents = [_incident(key, its, facts, waiters) for key, its in by_key.items()]
    return sorted(
        incidents, key=lambda each: (each.on_purpose, each.key not in _OF_SERVICES, _ORDER[each.problem.kind])
    )


def _root(symptom: Symptom, found: Problems) -> Symptom:
    """For a wait that another problem explains, that one."""
    problem = symptom.problem
    if problem.kind is not Kind.OVERDUE and not (problem.kind is Kind.STALLED and problem.origin):
        return symptom
    job = problem.origin or symptom.job or ""
    for other in found.jobs.get(job, ()):
        # Only a deadline is about the same period as the run that it waits for.
        same_period = problem.kind is not Kind.OVERDUE or problem.period in (None, other.period)
        if other.kind in _OBSTACLES or (other.kind in (Kind.FAILED_RUN, Kind.NEEDS_APPROVAL) and same_period):
            return Symptom(job, other)
    missing = (Symptom(None, other) for other in found.system if other.kind in _OF_SERVICES)
    return next(missing, symptom) if problem.kind is Kind.OVERDUE else symptom


def _incident(key: str, symptoms: list[Symptom], facts: Facts, waiters: dict[str, set[str]]) -> Incident:
    first, *others = sorted(symptoms, key=lambda each: (each.key != key, each.problem.origin is not None))
    job, kind = facts.jobs.get(first.job or "", JobFacts()), first.problem.kind
    times = [each.problem.since for each in symptoms if each.problem.since]
    if kind in _FAILURES and job.backlog.dead and job.movement.last_death_at:
        times.append(job.movement.last_death_at)
    affected = [first.job or "", *dict.fromkeys(each.job for each in others if each.job and each.job != first.job)]
    for name in affected if kind not in (Kind.STALE, Kind.ORPHANED) else ():
        affected += sorted(waiters.get(name, set()).difference(affected))
    error = next(filter(None, _errors(job, kind)), None)
    since, latest = min(times, default=None), max(times, default=None)
    return Incident(key, first.job, first.problem, error, since, latest, affected[1:], others)


def _waiters(facts: Facts) -> dict[str, set[str]]:
    """By job: those that get its items, and those with a period that waits for its run."""
    waiters = defaultdict(set)
    for name, job in facts.jobs.items():
        for parent in () if job.orphaned else [job.definition.each, *(p for wait in job.waits for p in wait.parents)]:
            if parent:
                waiters[parent].add(name)
    return waiters


def _errors(job: JobFacts, kind: Kind) -> Iterator[str | None]:
    if kind is Kind.HELD and job.hold:
        yield job.hold.reason
    if kind is Kind.FAILED_RUN:
        yield from (run.error for run in job.failures.newest[:1] if not run.fed)
    if kind is Kind.FAILING:
        yield job.open_runs.scan.error if job.open_runs.scan else None
    if kind in (Kind.FAILING, Kind.NEEDS_APPROVAL):
        yield job.movement.retried_error
    if kind in _FAILURES:
        yield job.movement.last_death_error
