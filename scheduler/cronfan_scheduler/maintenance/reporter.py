"""Logging when work stalls or keeps failing, and when that ends. No other event marks those moments."""

import logging

from cronfan.admin.survey import survey
from cronfan.model import problems
from cronfan.model.caps import Cap
from cronfan.model.problems import Kind
from cronfan.store.db.database import Database

log = logging.getLogger("cronfan.scheduler")

_MOST_COUNTED = 2000


class Reporter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reported: set[tuple[str, Kind]] = set()

    def report(self) -> None:
        with self._database.survey() as tx:
            seen = survey(tx, {}, self._database.settings.lease_seconds, Cap(_MOST_COUNTED))
        current: dict[tuple[str, Kind], problems.Problem] = {
            (job, problem.kind): problem
            for job, found in problems.find(seen.facts, seen.now).jobs.items()
            for problem in found
            if problem.kind in (Kind.STALLED, Kind.FAILING)
        }
        for job, kind in sorted(current.keys() - self._reported):
            problem = current[job, kind]
            log.warning("The job is %s. %s", kind, problem.message, extra={"job": job, "fix": problem.fix})
        for job, kind in sorted(self._reported - current.keys()):
            log.info("The job is no longer %s", kind, extra={"job": job})
        self._reported = set(current)
