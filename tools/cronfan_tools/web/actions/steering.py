"""Pausing and resuming jobs, and retrying and cancelling their items."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from cronfan.admin import controls, repairs, reports, status
from cronfan.admin.reports import Selection
from cronfan.errors import UsageError
from cronfan.model.gaps import Gap, joined
from cronfan.model.item_states import ItemState
from cronfan.model.problems import Kind
from cronfan.model.run_states import RunState
from cronfan_tools.web.actions.confirming import Proposal
from cronfan_tools.web.visit import PAGE, Visit
from cronfan_tools.wording import counted, listed

_MOST_NAMED = 2000


def pause(visit: Visit) -> Proposal:
    job = visit.job

    def carry_out() -> str:
        controls.pause(visit.app, job.name, by=visit.actor)
        return "Paused. Items that are running will finish."

    effects = [
        "No run or item starts until you resume the job.",
        "Enqueued items are still stored. Periods that fall due meanwhile are owed.",
    ]
    remark = f"{counted(job.queued, 'queued item')} will wait, and {counted(job.running, 'running item')} will finish."
    return Proposal(f"Pause {job.name}?", effects, "Pause", carry_out, visit.url("jobs", job.name), remark=remark)


def resume(visit: Visit) -> Proposal:
    job, skip = visit.job, "skip_missed" in visit.form or visit.query("skip_missed") is not None
    gap, effects, choices = controls.resume(visit.app, job.name, dry_run=True), [], []

    def carry_out() -> str:
        missed = controls.resume(visit.app, job.name, skip_missed=skip, by=visit.actor)
        return f"Resumed. Skipped {counted(missed.count, 'period')}." if missed and skip else "Resumed."

    if any(problem.kind is Kind.HELD for problem in job.problems):
        effects.append("The hold is lifted, for every job of its limit too, whether or not the provider is back.")
    if gap is None:
        effects.append("No period is owed.")
    else:
        dropped = gap if skip else joined(status.to_be_skipped(visit.app, job.name))
        effects.append(f"{counted(gap.count, 'period')} fell due meanwhile: {_span(gap)}.")
        if dropped:
            why = "" if skip else ", as the job's `catch_up` options say"
            effects.append(f"These are skipped for good, also by the jobs that follow{why}: {_span(dropped)}.")
        if not dropped or dropped.count < gap.count:
            effects.append(f"{'The others' if dropped else 'They'} run now.")
        label = "Do not skip them" if skip else f"Skip all {gap.count:,} instead"
        choices.append((label, visit.with_query(skip_missed=None if skip else "yes")))
    button = f"Resume and skip {counted(gap.count, 'period')}" if gap and skip else "Resume"
    remark = f"{counted(job.queued, 'queued item')} will go to the workers." if job.queued else ""
    home = visit.url("jobs", job.name)
    return Proposal(f"Resume {job.name}?", effects, button, carry_out, home, choices=choices, remark=remark)


def retry(visit: Visit) -> Proposal:
    chosen = selection(visit)
    state = ItemState.CANCELLED if visit.query("state") == "cancelled" else ItemState.DEAD
    refresh = visit.query("refresh") is not None
    seen = repairs.retry(visit.app, chosen, state=state, refresh=refresh, dry_run=True)

    def carry_out() -> str:
        done = repairs.retry(visit.app, chosen, state=state, refresh=refresh, by=visit.actor)
        resumed = f" Resumed {counted(len(done.periods), 'run')}." if done.periods else ""
        return f"Queued {counted(done.items, 'item')} again.{resumed}"

    effects = [*_picked(visit, chosen), "Each gets a fresh set of attempts."] if seen.items else []
    effects += named_items(visit, chosen, state)
    if refresh:
        effects.append("Their payloads are read again, as are those that no worker fits. Idempotency keys stay.")
    if seen.periods:
        effects.append(f"The source goes on from where it stopped, for {listed(seen.periods)}.")
    if followers := _followers(visit, each=True) + _followers(visit, each=False):
        effects.append(f"What succeeds goes on to {listed(followers)}.")
    if visit.jobs.get(chosen.job) and visit.job.paused:
        effects.append("The job is paused, so nothing starts until it is resumed.")
    what = (
        counted(seen.items, "item" if refresh else f"{state} item") if seen.items or not seen.periods else "the source"
    )
    button = f"Retry {what}" if seen.items or seen.periods or seen.running else None
    return Proposal(f"Retry {what}?", effects, button, carry_out, home_of(visit, chosen))


def cancel(visit: Visit) -> Proposal:
    chosen, kill = selection(visit), visit.query("kill") is not None
    stop = kill or visit.query("running") is not None
    # An error group is its dead items; those that met the same error and have attempts left go on.
    by_error = any(part is not None for part in (chosen.exact_error, chosen.like, chosen.error))
    state = ItemState.DEAD if by_error else None
    seen = repairs.cancel(visit.app, chosen, state=state, running=stop, dry_run=True)

    def carry_out() -> str:
        done = repairs.cancel(visit.app, chosen, state=state, running=stop, kill=kill, by=visit.actor)
        runs = f" and {counted(len(done.periods), 'run')}" if done.periods else ""
        told = f" Told {counted(done.running, 'running item')} to stop." if stop else ""
        if kill:
            return f"Ending the process of {counted(done.running, 'running item')}."
        return f"Cancelled {counted(done.items, 'item')}{runs}.{told}"

    effects, remark, choices = list(_picked(visit, chosen)), "", []
    effects += named_items(visit, chosen, ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD)
    if seen.periods:
        question = f"Cancel the run for {listed(seen.periods)}?"
        effects += _of_cancelling_a_run(visit, chosen)
        remark = f"At the moment, {counted(seen.items, 'item')} would be cancelled, and {seen.running:,} are running."
        label = "Let running items finish" if stop else "Stop running items too"
        choices.append((label, visit.with_query(running=None if stop else "yes")))
    else:
        question = f"{'Stop' if stop else 'Cancel'} {counted(seen.items + seen.running, 'item')}?"
        effects += _of_cancelling_dead_items(visit, chosen)
    if kill:
        question = f"End the process of {counted(seen.running, 'running item')}?"
        effects.append(
            "The worker process is killed and replaced, so no `finally` block runs. "
            "The other items in it start again from the top."
        )
    elif stop:
        effects.append(
            "An async handler or a command is stopped. A `def` handler is asked to, and runs on until it looks at "
            "`ctx.cancelled`; its item's page can then end its process."
        )
    if stop:
        effects.append("Its writes through `ctx.session` are rolled back. What it has done elsewhere stays done.")
    elif seen.periods or seen.running:
        effects.append("Items that are running finish, but never retry.")
    effects.append("Cancelled items can be retried until they are pruned.")
    button = (
        f"Yes, {'end it' if kill else 'stop' if stop else 'cancel'}"
        if seen.items or seen.periods or seen.running
        else None
    )
    return Proposal(question, effects, button, carry_out, home_of(visit, chosen), True, choices, remark)


def selection(visit: Visit) -> Selection:
    # Percent-encoded, because browsers rewrite the line ends in a field.
    error = visit.form.get("error", visit.query("error"))
    chosen = Selection(
        visit.job_name,
        visit.period,
        tuple(keys.split("\n")) if (keys := visit.query("keys")) else None,
        ids=ticked_ids(visit),
        error=visit.query("text"),
        exact_error=error and unquote(error),
        item_id=visit.whole_number("item"),
        stale=visit.query("stale") is not None,
        like=visit.whole_number("like"),
    )
    if chosen == Selection(visit.job_name) and not visit.query("all"):
        raise UsageError("Name a run, an item or an error")
    return chosen


def ticked_ids(visit: Visit) -> tuple[int, ...] | None:
    if (ids := visit.query("items")) and not re.fullmatch(rf"[0-9]{{1,18}}( [0-9]{{1,18}}){{0,{PAGE}}}", ids):
        raise UsageError("These are no items of one page. Tick them again")
    return tuple(map(int, ids.split())) if ids else None


def named_items(visit: Visit, chosen: Selection, *states: ItemState) -> Iterator[str]:
    """Which of the ticked or pasted items an action reaches, if it takes those in these states."""
    if chosen.ids is None and chosen.key is None:
        return
    found = reports.items(visit.app, chosen, limit=_MOST_NAMED)[::-1]
    if reached := list(dict.fromkeys(item.key for item in found if item.state in states)):
        yield f"The keys are {_some(reached)}."
    if periods := sorted({item.period for item in found if item.state in states and item.period}):
        yield f"They are in {listed(periods)}."
    named = dict.fromkeys(chosen.key or [item.key for item in found])
    if len(found) < _MOST_NAMED and (left_out := [key for key in named if key not in reached]):
        yield f"Left out, with no {' or '.join(states)} item: {_some(left_out)}."


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:PAGE]) + (f" and {len(keys) - PAGE:,} more" if len(keys) > PAGE else "")


def home_of(visit: Visit, chosen: Selection) -> str:
    if chosen.item_id is not None:
        return visit.url("items", chosen.item_id)
    if chosen.period is not None:
        return visit.url("jobs", chosen.job, "run", period=chosen.period)
    return visit.url("jobs", chosen.job) if chosen.stale else visit.url("dead")


def _picked(visit: Visit, chosen: Selection) -> Iterator[str]:
    if (item_id := chosen.item_id or chosen.like) and (found := reports.item(visit.app, item_id)):
        item = found[0]
        if chosen.like:
            yield f"Their last error is like: {item.last_error}"
        else:
            yield f"It has the key {item.key}{f', in {item.period}' if item.period else ''}."
    if chosen.exact_error is not None:
        yield f"Their last error is: {chosen.exact_error}"
    if chosen.error is not None:
        yield f"Their last error contains: {chosen.error}"


def _of_cancelling_a_run(visit: Visit, chosen: Selection) -> Iterator[str]:
    dead = reports.items(visit.app, chosen, state=ItemState.DEAD, limit=1)
    yield f"Its queued items are cancelled, {'its dead ones too, ' if dead else ''}and its source stores no more."
    if fed := _followers(visit, each=True):
        yield f"Items that are done already still go on to {listed(fed)}."
    if waiting := _followers(visit, each=False):
        yield f"The period is skipped by {listed(waiting)}, unless it has run there already."


def _of_cancelling_dead_items(visit: Visit, chosen: Selection) -> Iterator[str]:
    outcomes, waiting = repairs.outcomes_without(visit.app, chosen), _followers(visit, each=False)
    for state, sequel in ((RunState.SUCCEEDED, "started"), (RunState.CANCELLED, "skipped")):
        if periods := sorted(period for period, outcome in outcomes.items() if outcome is state):
            then = f" The period is then {sequel} by {listed(waiting)}." if waiting else ""
            yield f"The run for {listed(periods)} has no other dead items, so it can end as {state}.{then}"
    if fed := _followers(visit, each=True):
        yield f"Nothing goes on from them to {listed(fed)}."


def _followers(visit: Visit, *, each: bool) -> list[str]:
    """Those that this job feeds, directly or not, or else those that wait for its run or for theirs."""
    fed = [visit.job_name]
    for parent in fed:
        fed += [name for name, definition in visit.definitions.items() if definition.each == parent and name not in fed]
    if each:
        return fed[1:]
    return sorted(name for name, definition in visit.definitions.items() if set(definition.after) & set(fed))


def _span(gap: Gap) -> str:
    return gap.first.key if gap.count == 1 else f"{gap.first.key} to {gap.last.key}"
