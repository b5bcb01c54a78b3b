"""Putting a finished run right: redoing done items, adding late ones, or accepting it as it is."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, by_any_name, definition_of, lock_job, run_of
from cronfan.admin.repairs import carry_out, check_refresh, children_given_up, pruned_error, refuse_erased
from cronfan.admin.reports import Selection, item_filter
from cronfan.engine import awaiting, following, intake, waiting
from cronfan.errors import UsageError, did_you_mean
from cronfan.model.item_states import ItemState
from cronfan.model.options import Named
from cronfan.model.payloads import PayloadCodec
from cronfan.model.run_states import RunState, Stage
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts, stale_inputs
from cronfan.store.items import query as items
from cronfan.store.items.gathers import is_run
from cronfan.store.items.query import Filter
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.reports import audit
from cronfan.store.runs import approvals, repairs, result_reads
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import NO_RUN, Run
from cronfan.store.runs.repairs import Action, Request

Followers = str | Named | Collection[str | Named] | None
"""Jobs or their names, or else "all" or "none"."""
# The items of one source are alike, so this many show whether its payloads hold more than keys.
_SAMPLE = 100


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
    must_say_refresh: bool = False
    """The payloads hold more than their keys, so the redo needs to be told whether to read them again."""


@by_any_name
def redo(
    catalog: Catalog,
    selection: Selection,
    *,
    followers: Followers = None,
    everything: bool = False,
    refresh: bool | None = None,
    dry_run: bool = False,
    by: Actor | None = None,
) -> Amendment:
    """Run done items again. Without `everything`, they must lie in one period."""
    with catalog.database.survey() as tx:
        match = item_filter(catalog, tx, selection)
        _check_redo(tx, match, everything)
        request = Request(Action.REDO, match, tuple(ItemState) if match.stale else (ItemState.DONE,))
        request = replace(request, followers=tuple(sorted(_named(catalog, tx, match.job, followers))))
        request = replace(request, refresh=refresh)
        refuse_erased(tx, match, request.states)
        must_say = _check_refresh(catalog, tx, request)
        for name in (match.job, *request.followers):
            if definition_of(catalog, tx, name).ordered:
                raise UsageError(
                    f"The job {name!r} is ordered, and a redone item would run after later ones of its group"
                )
        counts, found = _reach(tx, request)
        if len(counts) > 1 and not (everything or match.stale or match.children_in):
            raise UsageError(f"That matches done items in {len(counts)} periods. Name one with --period, or add --all")
        consequences = _consequences(tx, request, [found.get(run_id, run_id) for run_id in counts])
        waits_for = _open_parents(tx, runs.get(tx, match.run_id)) if match.run_id else []
        unmatched = items.unmatched_keys(tx, match, request.states)
    periods = sorted(run.period.key for run in found.values())
    done = Amendment(counts.total(), periods, consequences, waits_for, unmatched, must_say)
    if dry_run:
        return done
    if must_say:
        raise UsageError(
            f"The payloads of {match.job} hold more than their keys, and its source may have changed since. Say "
            "--refresh (refresh=True) to read them again, or --no-refresh (refresh=False) to repeat them as stored"
        )
    if followers is None and (ran := [each for each in consequences if each.effect == "stale" and each.items]):
        raise UsageError(
            f"{', '.join(each.job for each in ran)} already ran for some of these items. Say which followers to "
            "redo as well, with --followers NAMES, all or none; the others become stale. --dry-run shows each choice"
        )
    options = {"all": everything, "refresh": refresh, "followers": None if followers is None else request.followers}
    count, running = carry_out(catalog, request, by, options, lambda tx: _prepare(tx, match))
    return replace(done, items=done.items if waits_for else count + running)


@by_any_name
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


def add_item(
    catalog: Catalog, tx: Tx, batch: inserts.Batch, period: str, codec: PayloadCodec | None, by: Actor
) -> inserts.Stored:
    """Add one item to a run, unless it has the key. `codec` is as for `intake.add`."""
    ((key, _),) = batch.rows
    run = runs.get(tx, run_of(tx, batch.job, definition_of(catalog, tx, batch.job), period).id, lock=True)
    _refuse_pruned(tx, run)
    _refuse_cancelled(run)
    if not run.life.started:
        raise UsageError(
            f"The run of {run.job} for {run.period.key} has not started yet, so nothing can be added to it"
        )
    if run.gate and run.life.stage is Stage.SCANNING:
        raise UsageError(
            f"The run of {run.job} for {run.period.key} has not passed its canary yet, so nothing can be added to it"
        )
    (stored,) = intake.add(tx, replace(batch, run_id=run.id), codec)
    if stored.created:
        following.revive(tx, run)
        audit.add(tx, by, "enqueue", run.job, run.period.key, {"keys": [key]}, 1)
    return stored


@by_any_name
def dismiss(catalog: Catalog, job: str, period: str | None, *, by: Actor | None = None) -> list[str]:
    """Accept a failed or stale run as it is, or without a period the job's stale enqueued items and its removal.

    Returns what was accepted: any of `failed_run`, `stale`, `orphaned`, `needs_approval` for items that are declined,
    and `stalled` for a wait that is ended: a follower's, which skips the period, or that of a cancelled run's readers.
    """
    who = by or actor()

    def accept(tx: Tx) -> list[str]:
        definition = lock_job(catalog, tx, job)
        if period is not None and (parent := waiting.awaited_run(tx, job, period)):
            following.skip(tx, job, parent.gap, following.DISMISSED, wait=True)
            audit.add(tx, who, "dismiss", job, period, {"problems": ["stalled"]})
            return ["stalled"]
        run = None if period is None else run_of(tx, job, definition, period)
        for each in repairs.of_job(tx, job):
            if each.deferred and run and each.request.match.run_id == run.id:
                repairs.remove(tx, each.id)
        run = run and runs.get(tx, run.id, lock=True)
        stale_items, kinds = stale_inputs.dismiss(tx, job, run.id if run else NO_RUN), []
        if stale_items or (run and run.stale_since):
            run = run and run_transitions.mark_fresh(tx, run)
            kinds.append("stale")
        if run and run.state is RunState.FAILED and not run.dismissed_at:
            following.dismiss_failure(tx, run)
            kinds.insert(0, "failed_run")
        elif run and run.state is RunState.CANCELLED and not run.dismissed_at and _is_waited_for(tx, run):
            following.dismiss_failure(tx, run)
            kinds.insert(0, "stalled")
        if run and approvals.answer(tx, run.id, approvals.Answer.DECLINED):
            kinds.append("needs_approval")
        if run is None and (stored := jobs.locked(tx, job)).orphaned and stored.next_at:
            jobs.stop_expecting(tx, job)
            kinds.append("orphaned")
        if kinds:
            audit.add(tx, who, "dismiss", job, run.period.key if run else None, {"problems": kinds}, stale_items)
        return kinds

    return catalog.database.transact(accept)


def _is_waited_for(tx: Tx, run: Run) -> bool:
    """Whether a reader waits for its results, or for those of a run that it feeds."""
    awaited = runs.by_id(tx, {run_id for _, run_id in result_reads.waiting(tx)}).values()
    return any(each.period.key == run.period.key and each.job in links.fed_jobs(tx, run.job) for each in awaited)


def _check_redo(tx: Tx, match: Filter, everything: bool) -> None:
    if not everything and match == Filter(match.job):
        raise UsageError(
            "Say what to redo, with --period, --key, --keys-from, --group, --error, --id or --stale, or else --all"
        )
    if match.stale and any(not link.each for link in links.to_follower(tx, match.job)):
        raise UsageError(f"The runs of {match.job} are stale as a whole, so name one with --period instead of --stale")
    if match.run_id:
        _refuse_pruned(tx, runs.get(tx, match.run_id))


def _check_refresh(catalog: Catalog, tx: Tx, request: Request) -> bool:
    """Returns whether the caller has yet to say if the payloads are to be read again."""
    match, has_source = request.match, definition_of(catalog, tx, request.match.job).has_source
    if request.refresh:
        check_refresh(catalog, tx, match)
        if has_source and not match.run_id and items.positions(tx, replace(match, run_id=NO_RUN), request.states, 1):
            raise UsageError("Some of these items were enqueued, and so have no source to read. Name a --period")
        if has_source and match.run_id:
            _refuse_cancelled(runs.get(tx, match.run_id))
    if request.refresh is not None or not has_source:
        return False
    newest = [item_id for run_id, item_id in items.positions(tx, match, request.states, _SAMPLE) if is_run(run_id)]
    return not all(item.payload is None or _says_only(item.payload, item.key) for item in items.load(tx, newest))


def _says_only(payload: object, key: str) -> bool:
    """Whether the payload holds nothing but the key, as `4711` or `{"id": 4711}` does."""
    if isinstance(payload, dict | list):
        return all(_says_only(part, key) for part in (payload.values() if isinstance(payload, dict) else payload))
    return str(payload) == key


def _prepare(tx: Tx, match: Filter) -> bool:
    """Check again under the run's lock, which the pruner takes too. Returns whether to defer the repair."""
    if match.run_id is None:
        return False
    _refuse_pruned(tx, run := runs.get(tx, match.run_id, lock=True))
    return bool(_open_parents(tx, run))


def _refuse_pruned(tx: Tx, run: Run) -> None:
    if pruned := following.first_pruned(tx, run):
        raise pruned_error(run, pruned)


def _refuse_cancelled(run: Run) -> None:
    if run.life.cancelling:
        raise UsageError(
            f"The run of {run.job} for {run.period.key} was cancelled. Resume it first, with `cronfan retry` and "
            "--state cancelled"
        )


def _open_parents(tx: Tx, run: Run) -> list[str]:
    """A run that reads whole runs of others is of no use to repeat before they have ended."""
    inputs = [] if run.parent_run_id else [*following.parents(tx, run), *awaiting.shorter_runs(tx, run)]
    return list(dict.fromkeys(each.job for each in inputs if each.life.is_open))


def _reach(tx: Tx, request: Request) -> tuple[Counter[int], dict[int, Run]]:
    """How many items the redo matches in each run that can still be repaired, and those runs."""
    counts = items.count_by_run(tx, request.match, request.states, items.NOT_ERASED)
    counts -= children_given_up(tx, request.match, counts)
    found = {run.id: run for run in runs.by_id(tx, counts).values() if not following.first_pruned(tx, run)}
    return Counter({run_id: n for run_id, n in counts.items() if run_id in found or not is_run(run_id)}), found


class _Way(NamedTuple):
    parent: str
    follower: str
    each: bool
    longer: bool
    """The follower's periods hold those of the job that is repaired."""


def _downstream(tx: Tx, job: str, *, longer: bool = False) -> Iterator[_Way]:
    ways = [_Way(job, link.follower, link.each, longer) for link in links.from_parent(tx, job)]
    ways += [_Way(job, name, each=False, longer=True) for name in jobs.definition_or_default(tx, job).awaited_by]
    for way in ways:
        yield way
        yield from _downstream(tx, way.follower, longer=way.longer)


def _named(catalog: Catalog, tx: Tx, job: str, followers: Followers) -> set[str]:
    if followers is None or followers == "none":
        return set()
    if followers == "all":
        return links.fed_jobs(tx, job) - {job}
    listed = [followers] if isinstance(followers, str | Named) else followers
    named = {catalog._names.stored(each.name if isinstance(each, Named) else each) for each in listed}
    downstream = list(_downstream(tx, job))
    for name in sorted(named):
        if not (ways := [link for link in downstream if link.follower == name]):
            known = sorted({link.follower for link in downstream})
            hint = did_you_mean(name, known) or f". Its followers are: {', '.join(known) or 'none'}"
            raise UsageError(f"{name!r} does not follow {job}{hint}")
        if ways[0].each and ways[0].parent not in {job, *named}:
            raise UsageError(f"{name} gets its items from {ways[0].parent}, so it cannot be redone without that one")
    return named


def _consequences(tx: Tx, request: Request, redone: Iterable[Run | int]) -> list[Consequence]:
    """`redone` has a number for items that are in no run: their `run_id`."""
    job, attempted, outdated = request.match.job, Counter[str](), set()
    fed, downstream = links.fed_jobs(tx, job), list(_downstream(tx, job))
    for each in redone:
        run, own_id = (each, each.id) if isinstance(each, Run) else (None, each)
        match = replace(request.match, run_id=own_id)
        for name, longer in {link.follower: link.longer for link in downstream}.items():
            follower = run and (awaiting.holding(tx, name, run) if longer else runs.find(tx, name, run.period.key))
            if name in fed and (follower or not run):
                run_id = follower.id if follower else own_id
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
    for follower in (*following.followers(tx, run, lock=False), *awaiting.longer_runs(tx, run)):
        if follower.parent_run_id is not None:
            yield Consequence(follower.job, "follows", 0)
            yield from _consequences_of_adding(tx, follower)
        elif follower.life.started:
            yield Consequence(follower.job, "stale", None)
