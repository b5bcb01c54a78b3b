"""Putting finished runs right, and settling the inbox's rejected rows."""

from collections.abc import Iterator
from functools import partial

from cronfan.admin import amendments, intake
from cronfan.admin.amendments import Amendment
from cronfan.errors import UsageError
from cronfan.model.problems import Kind
from cronfan_tools.web.actions.confirming import Proposal
from cronfan_tools.web.actions.steering import home_of, selection
from cronfan_tools.web.visit import Visit
from cronfan_tools.wording import counted, listed


def redo(visit: Visit) -> Proposal:
    chosen, named = selection(visit), (visit.query("followers") or "").split()
    amend = partial(amendments.redo, visit.app, chosen, followers=named or "none", by=visit.actor)
    seen = amend(dry_run=True)

    def carry_out() -> str:
        done = amend()
        return _later(done) or f"Queued {counted(done.items, 'item')} to be done again."

    effects = [
        f"{f'In {listed(seen.periods)}, each' if seen.periods else 'Each'} runs again under a new idempotency key. "
        "A handler that charges or mails does so a second time.",
        *_consequences(seen),
    ]
    choices = [
        (f"Redo {each.job} too", visit.with_query(followers=" ".join([*named, each.job])))
        for each in seen.followers
        if each.effect == "stale"
    ]
    choices += [("Redo no follower", visit.with_query(followers=None))] if named else []
    items = counted(seen.items, "item")
    button = f"Redo {items}" if seen.items else None
    return Proposal(f"Redo {items} of {chosen.job}?", effects, button, carry_out, home_of(visit, chosen), True, choices)


def rescan(visit: Visit) -> Proposal:
    chosen = selection(visit)
    if chosen.period is None:
        raise UsageError("Name the run's period")
    amend = partial(amendments.rescan, visit.app, chosen.job, chosen.period, by=visit.actor)
    effects = ["Keys that the run lacks are added and handled. Those that it has are left alone."]
    effects += _consequences(amend(dry_run=True))

    def carry_out() -> str:
        return _later(amend()) or "The source is being read again."

    return Proposal(f"Read the source of {chosen.period} again?", effects, "Rescan", carry_out, home_of(visit, chosen))


def dismiss(visit: Visit) -> Proposal:
    job, period = visit.job, visit.period
    kinds = {problem.kind for problem in job.problems if problem.period == period}

    def carry_out() -> str:
        dismissed = amendments.dismiss(visit.app, job.name, period, by=visit.actor)
        return "Dismissed." if dismissed else "There was nothing to dismiss."

    effects = ["It is no longer listed as a problem."]
    if Kind.STALE in kinds or Kind.FAILED_RUN not in kinds:
        effects.append("What ran with older input is kept as it is, and a redo that waits for its parents is dropped.")
    if Kind.FAILED_RUN in kinds or Kind.STALE not in kinds:
        effects.append(
            "A failed run stays failed and keeps its dead items, which can still be retried. Runs that failed only "
            "because of it are dismissed with it, and the jobs that wait for them skip the period."
        )
    home = visit.url("jobs", job.name, "run", period=period) if period else visit.url("jobs", job.name)
    return Proposal(f"Accept {period or 'the stale items'} of {job.name} as is?", effects, "Dismiss", carry_out, home)


def retry_rejected(visit: Visit) -> Proposal:
    return _settle(visit, "Retry", "The leader reads them again, which helps if their job has been deployed since.")


def discard_rejected(visit: Visit) -> Proposal:
    return _settle(visit, "Discard", "They are deleted for good, and never become items.")


def _settle(visit: Visit, verb: str, effect: str) -> Proposal:
    retry = verb == "Retry"
    settle = partial(intake.settle_rejected, visit.app, visit.whole_number("row"), retry=retry, by=visit.actor)
    count = settle(dry_run=True)

    def carry_out() -> str:
        return f"{'Queued' if retry else 'Discarded'} {counted(settle(), 'row')}."

    words = f"{verb} {counted(count, 'rejected row')}"
    return Proposal(f"{words}?", [effect], words if count else None, carry_out, visit.url("inbox"), danger=not retry)


def _consequences(seen: Amendment) -> Iterator[str]:
    for each in seen.followers:
        what = "its run" if each.items is None else counted(each.items, "item")
        yield {
            "redone": f"{each.job}: {what} will be redone too.",
            "stale": f"{each.job}: {what} will not be redone, and will show as stale.",
            "follows": f"{each.job} follows, with work that it has not done before.",
        }[each.effect]
    yield from filter(None, [_later(seen)])


def _later(amendment: Amendment) -> str:
    return f"It begins when {listed(amendment.waits_for)} has succeeded." if amendment.waits_for else ""
