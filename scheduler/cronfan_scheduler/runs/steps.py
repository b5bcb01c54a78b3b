"""Taking one step for each of many jobs, so that they share statements and yet no job's trouble holds up another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.reports import leader_work
from cronfan.store.reports.leader_work import Subject
from cronfan_scheduler.job_errors import hits_every_job, log_and_continue

Argument = TypeVar("Argument")
Result = TypeVar("Result")

Subjects = Sequence[tuple[Argument, str]]
"""Each with its job."""
Step = Callable[[Tx, Sequence[Argument], bool], list[Result]]
"""It takes a set of subjects further in a fixed number of statements. The flag says whether they may have followers."""

SET_SIZE = 100
_MOST_OF_A_SUBJECT = 100


def work_on(term: Term, error_log: ThrottledLog, steps: Mapping[Subject, Callable[[Tx, Any], bool]]) -> int:
    """Take each subject that waits one transaction further. Returns how many moved."""
    with term.database.read() as tx:
        found = leader_work.find(tx, tuple(steps), _MOST_OF_A_SUBJECT)
    moved = 0
    for subject, rows in found.items():
        for row in rows:
            with log_and_continue(error_log, f"go on with a {subject.value}"), suppress(jobs.Busy):
                with term.write() as tx:
                    went_on = steps[subject](tx, row)
                moved += went_on
    return moved


def take_steps(
    term: Term, error_log: ThrottledLog, doing: str, step: Step[Argument, Result], subjects: Subjects[Argument]
) -> Iterator[Result]:
    """Yields what the steps return, once it has committed."""
    for part in in_sets(subjects):
        if len(part) > 1 and (results := _unless_one_fails(term, step, part)) is not None:
            yield from results
            continue
        for subject, job in part:
            with log_and_continue(error_log, f"{doing} {job}"), suppress(jobs.Busy):
                with term.write() as tx:
                    results = step(tx, [subject], True)
                yield from results


def in_sets(subjects: Subjects[Argument]) -> list[Subjects[Argument]]:
    return [subjects[start : start + SET_SIZE] for start in range(0, len(subjects), SET_SIZE)]


def _unless_one_fails(term: Term, step: Step[Argument, Result], subjects: Subjects[Argument]) -> list[Result] | None:
    """None if any fails. Taking them one by one then shows which."""
    try:
        with term.write() as tx:
            linked = links.linked_jobs(tx)
            unlinked = [subject for subject, job in subjects if job not in linked]
            results = step(tx, unlinked, False) if unlinked else []
            # A step in a pipeline changes other jobs' runs too, so the next one has to read them afresh.
            return results + [each for subject, job in subjects if job in linked for each in step(tx, [subject], True)]
    except Exception as error:
        if hits_every_job(error):
            raise
        return None
