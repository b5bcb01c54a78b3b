"""Putting a finished run right: redoing done items, adding late ones, or accepting it as it is."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, definition_of, lock_job, run_of
from cronfan.admin.repairs import carry_out, pruned_error
from cronfan.admin.reports import Selection, item_filter
from cronfan.errors import UsageError, did_you_mean
from cronfan.model.item_states import ItemState
from cronfan.model.options import Named
from cronfan.model.run_states import RunState
from cronfan.store import audit, inserts, items, links, new_inputs, pipelines, repairs, run_transitions, runs, upgrades
from cronfan.store.db.transaction import Tx
from cronfan.store.items import Filter
from cronfan.store.links import Link
from cronfan.store.repairs import Action, Request
from cronfan.store.runs import NO_RUN, Run

Followers = str | Named | Collection[str | Named] | None
"""Jobs or their names, or else "all" or "none"."""


@dataclass(frozen=True)
class Consequence:
    """What a repair means for one follower."""

    job: str
    effect: Literal["redone", "stale", "follows"]
    """`follows` is for work that it has not done yet, which needs no permission."""
    items: int | None
    """How many of its items have run already. None for a job that follows whole runs."""


@dataclass(frozen=True)
class Amendment:
    """What a redo or a rescan did."""

    items: int
    periods: list[str]
    followers: list[Consequence]
    waits_for: list[str]
    """If any are named, the repair is stored and begins when their runs have succeeded."""
    unmatched: list[str] = field(default_factory=list)
    """The keys that were named and matched no item."""


def redo(
    catalog: Catalog,
    selection: Selection,
    *,
    followers: Followers = None,
    everything: bool = False,
    dry_run: bool = False,
    by: Actor | None = None,
) -> Amendment:
    """Run done items again. Without `everything`, they must lie in one period."""
    with catalog.database.survey() as tx:
        match = item_filter(catalog, tx, selection)
        _check_redo(tx, match, everything)
        request = Request(Action.REDO, match, tuple(ItemState) if match.stale else (ItemState.DONE,))
        request = replace(request, followers=tuple(sorted(_named(tx, match.job, followers))))
        for name in (match.job, *request.followers):
            if definition_of(catalog, tx, name).ordered:
                raise UsageError(
                    f"The job {name!r} is ordered, and a redone item would run after later ones of its group"
                )
        counts, found = _reach(tx, request)
        if len(counts) > 1 and not everything and not match.stale:
            raise UsageError(f"That matches done items in {len(counts)} periods. Name one with --period, or add --all")
        consequences = _consequences(tx, request, [found.get(run_id) for run_id in counts])
        waits_for = _open_parents(tx, runs.get(tx, match.run_id)) if match.run_id else []
        unmatched = items.unmatched_keys(tx, match, request.states)
    periods = sorted(run.period.key for run in found.values())
    done = Amendment(counts.total(), periods, consequences, waits_for, unmatched)
    if dry_run:
        return done
    if followers is None and (ran := [each for each in consequences if each.effect == "stale" and each.items]):
        raise UsageError(
            f"{', '.join(each.job for each in ran)} already ran for some of these items. Say which followers to "
            "redo as well, with --followers NAMES, all or none; the others become stale. --dry-run shows each choice"
        )
    options = {"all": everything, "followers": None if followers is None else request.followers}
    count, running = carry_out(catalog, request, by, options, lambda tx: _prepare(tx, match))
    return replace(done, items=done.items if waits_for else count + running)


def rescan(catalog: Catalog, job: str, period: str, *, dry_run: bool = False, by: Actor | None = None) -> Amendment:
    """Have the leader read the source again, and add the keys that are new."""
    with catalog.database.read() as tx:
        definition = definition_of(catalog, tx, job)
        run = run_of(tx, job, definition, period)
        if not definition.has_source and run.parent_run_id is None:
            raise UsageError(f"The job {job!r} has no source to read again. `cronfan redo {job}` repeats its item")
        _refuse_pruned(tx, run)
        _refuse_cancelled(run)
        done = Amendment(0, [run.period.key], list(_consequences_of_adding(tx, run)), _open_parents(tx, run))
    if not dry_run:
        match = Filter(job, run.id)
        carry_out(catalog, Request(Action.RESCAN, match), by, {}, lambda tx: _prepare(tx, match))
    return done


def add_item(catalog: Catalog, tx: Tx, batch: inserts.Batch, period: str, by: Actor | None = None) -> tuple[int, bool]:
    """Add one item to a run, unless it has the key. Returns the item's id, and whether it is new."""
    ((key, _),) = batch.rows
    run = runs.get(tx, run_of(tx, batch.job, definition_of(catalog, tx, batch.job), period).id, lock=True)
    _refuse_pruned(tx, run)
    _refuse_cancelled(run)
    if not run.life.started:
        raise UsageError(
            f"The run of {run.job} for {run.period.key} has not started yet, so nothing can be added to it"
        )
    created, ids = inserts.add_or_find(tx, replace(batch, run_id=run.id))
    if created:
        pipelines.revive(tx, run)
        audit.add(tx, by or actor(), "enqueue", run.job, run.period.key, {"keys": [key]}, 1)
    return ids[key], bool(created)


def dismiss(catalog: Catalog, job: str, period: str | None, *, by: Actor | None = None) -> list[str]:
    """Accept a failed or stale run as it is, or without a period the job's stale enqueued items.

    Returns what was accepted: `failed_run`, `stale`, both or neither.
    """
    who = by or actor()

    def accept(tx: Tx) -> list[str]:
        definition = lock_job(catalog, tx, job)
        run = None if period is None else run_of(tx, job, definition, period)
        for each in repairs.of_job(tx, job):
            if each.deferred and run and each.request.match.run_id == run.id:
                repairs.remove(tx, each.id)
        run = run and runs.get(tx, run.id, lock=True)
        stale_items, kinds = new_inputs.dismiss(tx, job, run.id if run else NO_RUN), []
        if stale_items or (run and run.stale_since):
            run = run and run_transitions.mark_fresh(tx, run)
            kinds.append("stale")
        if run and run.state is RunState.FAILED and not run.dismissed_at:
            pipelines.dismiss_failure(tx, run)
            kinds.insert(0, "failed_run")
        if kinds:
            audit.add(tx, who, "dismiss", job, run.period.key if run else None, {"problems": kinds}, stale_items)
        return kinds

    return catalog.database.transact(accept)


def _check_redo(tx: Tx, match: Filter, everything: bool) -> None:
    if not everything and match == Filter(match.job):
        raise UsageError(
            "Say what to redo, with --period, --key, --keys-from, --group, --error, --id or --stale, or else --all"
        )
    if match.stale and any(not link.each for link in links.to_follower(tx, match.job)):
        raise UsageError(f"The runs of {match.job} are stale as a whole, so name one with --period instead of --stale")
    if match.run_id:
        _refuse_pruned(tx, runs.get(tx, match.run_id))
    if old := upgrades.old_processes(tx):
        raise UsageError(
            f"{old[0]} runs the previous release, which would reuse the old idempotency keys. Stop it first"
        )


def _prepare(tx: Tx, match: Filter) -> bool:
    """Check again under the run's lock, which the pruner takes too. Returns whether to defer the repair."""
    if match.run_id is None:
        return False
    _refuse_pruned(tx, run := runs.get(tx, match.run_id, lock=True))
    return bool(_open_parents(tx, run))


def _refuse_pruned(tx: Tx, run: Run) -> None:
    if pruned := pipelines.first_pruned(tx, run):
        raise pruned_error(run, pruned)


def _refuse_cancelled(run: Run) -> None:
    if run.life.cancelling:
        raise UsageError(
            f"The run of {run.job} for {run.period.key} was cancelled. Resume it first, with `cronfan retry` and "
            "--state cancelled"
        )


def _open_parents(tx: Tx, run: Run) -> list[str]:
    """A run that reads whole runs of others is of no use to repeat before they have ended."""
    return [] if run.parent_run_id else [parent.job for parent in pipelines.parents(tx, run) if parent.life.is_open]


def _reach(tx: Tx, request: Request) -> tuple[Counter[int], dict[int, Run]]:
    """How many items the redo matches in each run that can still be repaired, and those runs."""
    counts = items.count_by_run(tx, request.match, request.states)
    found = {run.id: run for run in runs.by_id(tx, counts).values() if not pipelines.first_pruned(tx, run)}
    return Counter({run_id: n for run_id, n in counts.items() if run_id in found or run_id == NO_RUN}), found


def _downstream(tx: Tx, job: str) -> Iterator[Link]:
    for link in links.from_parent(tx, job):
        yield link
        yield from _downstream(tx, link.follower)


def _named(tx: Tx, job: str, followers: Followers) -> set[str]:
    if followers is None or followers == "none":
        return set()
    if followers == "all":
        return links.fed_jobs(tx, job) - {job}
    listed = [followers] if isinstance(followers, str | Named) else followers
    named, downstream = {each.name if isinstance(each, Named) else each for each in listed}, list(_downstream(tx, job))
    for name in sorted(named):
        if not (ways := [link for link in downstream if link.follower == name]):
            known = sorted({link.follower for link in downstream})
            hint = did_you_mean(name, known) or f". Its followers are: {', '.join(known) or 'none'}"
            raise UsageError(f"{name!r} does not follow {job}{hint}")
        if ways[0].each and ways[0].parent not in {job, *named}:
            raise UsageError(f"{name} gets its items from {ways[0].parent}, so it cannot be redone without that one")
    return named


def _consequences(tx: Tx, request: Request, redone: Iterable[Run | None]) -> list[Consequence]:
    """`redone` has None for the job's enqueued items."""
    job, attempted, outdated = request.match.job, Counter[str](), set()
    fed, downstream = links.fed_jobs(tx, job), list(_downstream(tx, job))
    for run in redone:
        match = replace(request.match, run_id=run.id if run else NO_RUN)
        for name in {link.follower for link in downstream}:
            follower = run and runs.find(tx, name, run.period.key)
            if name in fed and (follower or not run):
                run_id = follower.id if follower else NO_RUN
                attempted[name] += items.count_attempted_followers(tx, match, request.states, name, run_id)
            elif follower and follower.life.started:
                outdated.add(name)
    found: dict[str, Consequence] = {}
    for link in downstream:
        name, above = link.follower, found.get(link.parent)
        effect: Literal["redone", "stale"] = "redone" if name in request.followers else "stale"
        parent_runs_again = link.parent == job or (above is not None and above.effect != "stale")
        if name in fed and parent_runs_again:
            found[name] = Consequence(name, effect if attempted[name] else "follows", attempted[name])
        elif name in outdated and (link.parent in fed or parent_runs_again):
            found[name] = Consequence(name, effect, None)
    return list(found.values())


def _consequences_of_adding(tx: Tx, run: Run) -> Iterator[Consequence]:
    for follower in pipelines.followers(tx, run, lock=False):
        if follower.parent_run_id is not None:
            yield Consequence(follower.job, "follows", 0)
            yield from _consequences_of_adding(tx, follower)
        elif follower.life.started:
            yield Consequence(follower.job, "stale", None)
