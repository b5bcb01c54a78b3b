"""Looking up the job and the run that a request names."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from cronfan.errors import NotFound, did_you_mean
from cronfan.model import tiling
from cronfan.model.caps import Cap
from cronfan.model.definition import Definition
from cronfan.model.names import Names
from cronfan.model.revisions import Revision
from cronfan.model.schedules.spans import span_of
from cronfan.model.tiling import Covered
from cronfan.model.wording import period_range
from cronfan.sources import key_text
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import backlog
from cronfan.store.runs import coverage
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import Run

P = ParamSpec("P")
T = TypeVar("T")


class Catalog(Protocol):
    """A database, and the definitions of the jobs that are in this process's code. An `App` is one."""

    _names: Names

    @property
    def database(self) -> Database: ...

    @property
    def revisions(self) -> Mapping[str, Revision]: ...

    def definitions(self) -> Mapping[str, Definition]: ...

    def _stored(
        self, job: str | None, transaction: Callable[[], AbstractContextManager[Sql]] | None = None
    ) -> "Catalog": ...


def by_any_name(operation: Callable[P, T]) -> Callable[P, T]:
    """The caller gives any name of a renamed job, and gets back the one in use. The operation sees stored names."""
    parameters, call = signature(operation), cast("Callable[..., Any]", operation)

    @wraps(operation)
    def translating(catalog: Catalog, /, *arguments: Any, **options: Any) -> Any:
        subject = arguments[0] if arguments else None
        stored = catalog._stored(subject if isinstance(subject, str) else getattr(subject, "job", None))
        if stored is catalog:
            return call(catalog, *arguments, **options)
        given = parameters.bind(stored, *arguments, **options).arguments
        result = call(**{name: stored._names.to_stored(value, name) for name, value in given.items()})
        return stored._names.to_shown(result, "jobs" if isinstance(result, dict) else "")

    return cast("Callable[P, T]", translating)


def name_in_use(catalog: Catalog, job: str) -> str:
    return catalog._stored(job)._names.shown(job)


@by_any_name
def read_definition_of(catalog: Catalog, job: str) -> Definition:
    with catalog.database.read() as tx:
        return definition_of(catalog, tx, job)


def definition_of(catalog: Catalog, tx: Tx, name: str) -> Definition:
    """From the app's code if it has the job, or else as stored. So most commands work without the code."""
    if name in (coded := catalog.definitions()):
        return coded[name]
    stored = {job.name: job for job in jobs.everything(tx)}
    # `enqueue` stores no job, so before any service has run, only its items know the name.
    if name not in stored and not _has_items(tx, name):
        raise NotFound(f"There is no job {name!r}{did_you_mean(name, {*coded, *stored})}")
    return jobs.definition_or_default(tx, name)


@by_any_name
def all_definitions(catalog: Catalog) -> dict[str, Definition]:
    with catalog.database.read() as tx:
        return {**jobs.definitions(tx), **catalog.definitions()}


def _has_items(tx: Tx, name: str) -> bool:
    return name.isascii() and name.isprintable() and bool(backlog.of_unknown_job(tx, name, Cap(1)).queued)


def find_run(tx: Tx, job: str, definition: Definition, period: str) -> Run | None:
    """The run with this key, or else the one about the same time. A scheduled time may be given in the job's zone."""
    if (run := runs.find(tx, job, key_text(period, "period"))) or definition.timetable is None:
        return run
    wanted = definition.timetable.find(period)
    if run := runs.find(tx, job, wanted.key):
        return run
    same = tiling.same_time(wanted, coverage.overlapping(tx, job, span_of(wanted)))
    return unless_folded(tx, job, wanted.key, same) if same else None


def unless_folded(tx: Tx, job: str, period: str, covered: Covered) -> Run:
    if covered.run_id is None:
        raise NotFound(
            f"The runs of {job} for {period_range(covered.first, covered.last)} are long past, and were folded into "
            f"one span. To run {period} again all the same, use `cronfan run --extra`"
        )
    return runs.get(tx, covered.run_id)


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
