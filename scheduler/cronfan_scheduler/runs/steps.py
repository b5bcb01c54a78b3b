"""Taking one step for each of many jobs, so that they share commits and yet no job's trouble holds up another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import jobs
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan_scheduler.job_errors import hits_every_job, log_and_continue

Subject = TypeVar("Subject")
Result = TypeVar("Result")

STEPS_PER_TRANSACTION = 25


def take_steps(
    term: Term,
    error_log: ThrottledLog,
    doing: str,
    step: Callable[[Tx, Subject], Result],
    subjects: Sequence[tuple[Subject, str]],
) -> Iterator[tuple[str, Result]]:
    """`subjects` has each step's argument and job. Yields the job and the result of each step that has committed."""
    for start in range(0, len(subjects), STEPS_PER_TRANSACTION):
        part = subjects[start : start + STEPS_PER_TRANSACTION]
        if len(part) == STEPS_PER_TRANSACTION and (results := _together(term, step, part)):
            yield from results
            continue
        for subject, job in part:
            with log_and_continue(error_log, f"{doing} {job}"), suppress(jobs.Busy):
                with term.write() as tx:
                    result = step(tx, subject)
                yield job, result


def _together(
    term: Term, step: Callable[[Tx, Subject], Result], subjects: Sequence[tuple[Subject, str]]
) -> list[tuple[str, Result]] | None:
    """None if any step fails. Taking them one by one then shows which."""
    try:
        with term.write() as tx:
            return [(job, step(tx, subject)) for subject, job in subjects]
    except Exception as error:
        if hits_every_job(error):
            raise
        return None
