"""Holding back a job that may be a rename without `was`: one that came with the deploy that removed another."""

from collections.abc import Collection, Iterable, Mapping

from cronfan.hooks import is_hook
from cronfan.model.definition import Definition
from cronfan.model.wording import command_line
from cronfan.runtime.processes import new_id
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.jobs.links import Link
from cronfan.store.runs import approvals, coverage, skips
from cronfan.store.runs import query as runs


def note_swap(tx: Tx, before: Collection[StoredJob], definitions: Mapping[str, Definition]) -> None:
    """`before` are the stored jobs as a scheduler with these definitions finds them."""
    own = [job for job in before if not is_hook(job.name)]
    removed = [job for job in own if not job.orphaned and job.name not in definitions]
    added = [job for job in own if job.orphaned and job.name in definitions]
    if removed and added:
        # After a second rename without `was`, the job with the first name has covered time too.
        swaps = {job.swap for job in removed} - {None}
        earlier = [job for job in own if job.swap in swaps]
        jobs.set_swap(tx, {job.name for job in (*removed, *added, *earlier)}, new_id())


def check_run(tx: Tx, job: StoredJob, period: str) -> None:
    """Have the job's new run wait for approval, if a job that it replaced has covered any of that time."""
    if job.swap is None or (run := runs.find(tx, job.name, period)) is None or run.kind is runs.Kind.LABEL:
        return
    span = run.covers
    covering = [
        name
        for name in jobs.removed_in(tx, job.swap)
        if coverage.overlapping(tx, name, span)
        or any(span.shared_with(gap.span) for gap in skips.around(tx, name, span))
    ]
    if covering and job.name not in covering:
        approvals.ask(tx, job.name, run.id, _reason(job.name, covering, f"has covered the time of {period}"))


def replaced_by(link: Link, siblings: Iterable[Link]) -> list[str]:
    """The followers that the same deploy removed, and that still get the items which this link would give again."""
    if link.swap is None or link.left:
        return []
    older = (each for each in siblings if each.each and each.left and each.created_at <= link.created_at)
    return [each.follower for each in older if each.swap == link.swap]


def reason_for_items(link: Link, replaced: list[str]) -> str:
    reason = _reason(link.follower, replaced, f"gets the same items of {link.parent}")
    return f"{reason} If it is not, `{command_line('cancel', replaced[0], '--all')}` retires {replaced[0]}."


def _reason(job: str, removed: list[str], what: str) -> str:
    return (
        f"The deploy that added {job} removed {' and '.join(removed)}, which {what}. If that is a rename, give {job} "
        f"""{" or ".join(f'was="{name}"' for name in removed)} and deploy again, so that nothing runs twice."""
    )
