"""Looking up the job and the run that a request names."""

from collections.abc import Mapping
from typing import Protocol

from cronfan.errors import NotFound, did_you_mean
from cronfan.model.definition import Definition
from cronfan.sources import key_text
from cronfan.store import backlog, jobs, runs
from cronfan.store.counting import Cap
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import Run


class Catalog(Protocol):
    """A database, and the definitions of the jobs that are in this process's code. An `App` is one."""

    @property
    def database(self) -> Database: ...

    def definitions(self) -> Mapping[str, Definition]: ...


def definition_of(catalog: Catalog, tx: Tx, name: str) -> Definition:
    """From the app's code if it has the job, or else as stored. So most commands work without the code."""
    if name in (coded := catalog.definitions()):
        return coded[name]
    stored = {job.name: job for job in jobs.everything(tx)}
    # `enqueue` stores no job, so before any service has run, only its items know the name.
    if name not in stored and not _has_items(tx, name):
        raise NotFound(f"There is no job {name!r}{did_you_mean(name, {*coded, *stored})}")
    return jobs.definition_or_default(tx, name)


def all_definitions(catalog: Catalog) -> dict[str, Definition]:
    with catalog.database.read() as tx:
        return {**jobs.definitions(tx), **catalog.definitions()}


def _has_items(tx: Tx, name: str) -> bool:
    return name.isascii() and name.isprintable() and bool(backlog.of_unknown_job(tx, name, Cap(1)).queued)


def find_run(tx: Tx, job: str, definition: Definition, period: str) -> Run | None:
    """The run with this key. A scheduled time may also be given in the job's zone."""
    if (run := runs.find(tx, job, key_text(period, "period"))) or definition.timetable is None:
        return run
    return runs.find_scheduled(tx, job, definition.timetable, definition.timetable.find(period))


def run_of(tx: Tx, job: str, definition: Definition, period: str) -> Run:
    if (run := find_run(tx, job, definition, period)) is None:
        raise NotFound(f"The job {job!r} has no run for {period!r}; `cronfan runs {job}` lists them")
    return run


def lock_job(catalog: Catalog, tx: Tx, job: str) -> Definition:
    """Take the job's lock, after giving it a row if no service has yet."""
    definition = definition_of(catalog, tx, job)
    jobs.introduce(tx, {job: definition})
    jobs.locked(tx, job)
    return definition
