"""Putting finished runs right, and settling the inbox's rejected rows."""

from collections.abc import Iterator
from functools import partial

from cronfan.admin import amendments, intake
from cronfan.admin.amendments import Amendment
from cronfan.errors import UsageError
from cronfan.model.item_states import ItemState
from cronfan.model.problems import Kind
from cronfan_tools.web.actions.confirming import Proposal
from cronfan_tools.web.actions.steering import home_of, named_items, selection
from cronfan_tools.web.visit import Visit
from cronfan_tools.wording import counted, listed

_ROWS_NAMED = 5
_PAYLOADS = {
    None: "The payloads hold more than keys, and the source may have changed since. Choose which to use.",
    True: "The payloads are read from the source again. An item whose key it no longer gives is not redone.",
    False: "The payloads are repeated as they are stored, whatever the source says now.",
}


def redo(visit: Visit) -> Proposal:
    chosen, named = selection(visit), (visit.query("followers") or "").split()
    refresh = {"yes": True, "no": False}.get(visit.query("refresh") or "")
    amend = partial(amendments.redo, visit.app, chosen, followers=named or "none", refresh=refresh, by=visit.actor)
    seen = amend(dry_run=True)

    def carry_out() -> str:
        done = amend()
        return _later(done) or f"Queued {counted(done.items, 'item')} to be done again."

    effects = [
        f"{f'In {listed(seen.periods)}, each' if seen.periods else 'Each'} runs again under a new idempotency key. "
        "A handler that charges or mails does so a second time.",
        *named_items(visit, chosen, ItemState.DONE),
        *_consequences(seen),
    ]
    choices = [
        (f"Redo {each.job} too", visit.with_query(followers=" ".join([*named, each.job])))
        for each in seen.followers
        if each.effect == "stale"
    ]
    choices += [("Redo no follower", visit.with_query(followers=None))] if named else []
    if seen.must_say_refresh or refresh is not None:
        effects.append(_PAYLOADS[refresh])
        ways = [("Read the payloads again", True, "yes"), ("Repeat the stored payloads", False, "no")]
        choices += [(label, visit.with_query(refresh=word)) for label, way, word in ways if way is not refresh]
    items = counted(seen.items, "item")
    button = f"Redo {items}" if seen.items and not seen.must_say_refresh else None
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
    if not kinds & {Kind.STALE, Kind.FAILED_RUN} and any(wait["period"] == period for wait in job.waiting):
        effects.append("The job stops waiting for those that it follows, and skips the period.")
        return Proposal(f"Give up {period} of {job.name}?", effects, "Dismiss", carry_out, visit.url("jobs", job.name))
    if Kind.ORPHANED in kinds:
        effects.append("The periods that it misses do not run, unless it comes back into the code.")
        question = f"Accept that {job.name} has left the code?"
        return Proposal(question, effects, "Dismiss", carry_out, visit.url("jobs", job.name))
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
    return _settle(visit, "Retry", "The leader reads each again, which helps if its job has been deployed since.")


def discard_rejected(visit: Visit) -> Proposal:
    return _settle(visit, "Discard", "Each is deleted for good, and never becomes an item.")


def _settle(visit: Visit, verb: str, effect: str) -> Proposal:
    retry = verb == "Retry"
    settle = partial(intake.settle_rejected, visit.app, visit.whole_number("row"), retry=retry, by=visit.actor)
    count = settle(dry_run=True)

    def carry_out() -> str:
        return f"{'Queued' if retry else 'Discarded'} {counted(settle(), 'row')}."

    words = f"{verb} {counted(count, 'rejected row')}"
    rows = intake.rejected(visit.app, limit=_ROWS_NAMED, row_id=visit.whole_number("row"))
    effects = [
        f"Row {row.id}, for the job {row.job}{f' and the key {row.key}' if row.key else ''}: {row.reason}"
        for row in rows
    ]
    effects += [f"And {counted(count - len(rows), 'older row')}."] if count > len(rows) else []
    return Proposal(
        f"{words}?", [*effects, effect], words if count else None, carry_out, visit.url("inbox"), danger=not retry
    )


def _consequences(seen: Amendment) -> Iterator[str]:
    # One that follows several of the others is reached by several ways.
    for each in dict.fromkeys(each for each in seen.followers if each.effect != "follows"):
        what = "its run" if each.items is None else counted(each.items, "item")
        yield {
            "redone": f"{each.job}: {what} will be redone too.",
            "stale": f"{each.job}: {what} will not be redone, and will show as stale.",
        }[each.effect]
    if fed := list(dict.fromkeys(each.job for each in seen.followers if each.effect == "follows")):
        yield f"What is new goes on to {listed(fed)}."
    yield from filter(None, [_later(seen)])


def _later(amendment: Amendment) -> str:
    return f"It begins when {listed(amendment.waits_for)} has succeeded." if amendment.waits_for else ""
