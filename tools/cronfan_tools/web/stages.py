"""A period's pipeline, as columns of jobs from the first stage to the last."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

from cronfan.admin import reports
from cronfan.admin.reports import RunReport
from cronfan.errors import UsageError
from cronfan.model.definition import Definition
from cronfan.model.wording import skip_reason
from cronfan_tools.web import strip
from cronfan_tools.web.visit import Visit


@dataclass(frozen=True)
class Stage:
    job: str
    follows: str
    outcome: str
    run: RunReport | None
    waits: str | None
    """What it waits for, or why it has no run."""


def columns(job: str, definitions: Mapping[str, Definition]) -> list[list[str]]:
    """The jobs that are connected to this one. Each stands to the right of all that it follows."""
    followers = {name: its.parents for name, its in definitions.items() if its.parents}
    connected = [job]
    for name in connected:
        neighbours = {*followers.get(name, ()), *(other for other, parents in followers.items() if name in parents)}
        connected += sorted(neighbours.difference(connected))
    sorter, found = TopologicalSorter({name: followers.get(name, ()) for name in connected}), []
    sorter.prepare()
    while ready := sorter.get_ready():
        found.append(sorted(ready))
        sorter.done(*ready)
    return found


def of_period(visit: Visit, shown: RunReport) -> list[list[Stage]]:
    """Empty for a job that stands alone."""
    names = columns(shown.job, visit.definitions)
    if len(names) == 1:
        return []
    runs = {name: shown if name == shown.job else _run(visit, name, shown.period) for each in names for name in each}
    return [[_stage(visit, name, shown.period, runs) for name in column] for column in names]


def _run(visit: Visit, job: str, period: str) -> RunReport | None:
    try:
        return visit.read(("stage", job, period), lambda cap: reports.run(visit.app, job, period, cap=cap))
    except UsageError:
        return None


def _stage(visit: Visit, name: str, period: str, runs: Mapping[str, RunReport | None]) -> Stage:
    definition, run, job = visit.definitions.get(name, Definition()), runs[name], visit.jobs.get(name)
    parents = " and ".join(definition.parents)
    follows = f"for each item of {parents}" if definition.each else f"after {parents}" if parents else "first"
    usable = {each for each, its in runs.items() if its and (its.state == "succeeded" or its.tolerated)}
    lacking = [each for each in definition.parents if each not in usable]
    waits = f"Waits for {' and '.join(lacking)}" if lacking else None
    if run is None:
        try:
            reason = reports.why_skipped(visit.app, name, period)
        except UsageError:
            reason = None
        outcome = "skipped" if reason else "pending"
        return Stage(name, follows, outcome, None, skip_reason(reason) if reason else waits or "It has no run")
    if run.blocked_by:
        waits = f"Waits for its run for {run.blocked_by}"
    elif job and job.paused and run.state in strip.UNFINISHED:
        waits = "The job is paused"
    elif run.state == "cancelled":
        waits = None
    return Stage(name, follows, strip.outcome(run, job, visit.now) if job else run.state, run, waits)
