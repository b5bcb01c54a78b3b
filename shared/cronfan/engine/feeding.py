"""Giving the followers with `each` an item for every done item of their parent."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from cronfan.engine import deaths, following, replacing
from cronfan.model.item_states import ERASED, ItemState
from cronfan.model.revisions import LinkKind
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.queries import Feed
from cronfan.store.items import done, inserts, misfits, stale_inputs
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.done import Parent
from cronfan.store.items.stale_inputs import NewInput
from cronfan.store.items.transitions import NEVER_DONE, Locked
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links, revisions
from cronfan.store.jobs.links import Link
from cronfan.store.runs import approvals
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import NO_RUN, Run

AGAIN = ":again"
"""Stands among the followers that an item is to redo, if `again` asked for it. Cancelled ones then start too."""

_NONE = "null"
# No JSON is a bare word.
_OUTDATED = "outdated"


def feed(tx: Tx, feeds: Sequence[Link], ids: Collection[int]) -> None:
    """For items that this transaction has just completed, through the links that held when they were claimed."""
    by_period = defaultdict(list)
    for parent in done.parents(tx, ids):
        by_period[parent.period, parent.run_id].append(parent)
    for link in feeds:
        for (period, _), parents in by_period.items():
            if period is not None and replacing.replaced_by(link, feeds) and not _is_granted(tx, link, period):
                # `add_missing` asks for approval.
                continue
            run = None if period is None else _open_run(tx, link.follower, period)
            if period is None or run is not None:
                redone = [parent for parent in parents if parent.generation or parent.redo_followers]
                known = _update_known(tx, link, run, redone) if redone else ()
                new = [each for each in parents if each.key not in known and not _needs_approval(link, each)]
                _add(tx, link, run, new)


def feed_at_commit(tx: Tx, feeds: Sequence[Link], ids: Collection[int]) -> None:
    """`feed`, with no round trip of its own if a mere insert will do. Otherwise the database calls that off."""
    wanted = [Feed(link.follower, link.revision, link.kind is LinkKind.RESULT) for link in feeds]
    in_full = partial(feed, tx, feeds, ids)
    if tx.defers and tx.dialect.single_statements and not any(replacing.replaced_by(link, feeds) for link in feeds):
        tx.dialect.feed_at_commit(tx, wanted, ids, in_full)
    else:
        in_full()


def add_missing(tx: Tx, link: Link, run: Run, parent: Run, after: int, limit: int) -> int | None:
    """Look at the parent's done items past an id, and feed those that this run lacks.

    Returns the id at which to go on, or None at the end.
    """
    by_result = link.kind is LinkKind.RESULT
    page = done.owed_to(tx, (parent.job, parent.id), (run.job, run.id), after, limit, by_result=by_result)
    if (answer := approvals.answer_for(tx, run.id)) is None and not after:
        approvals.remove(tx, run.id)
    missing = _as_of_now(tx, link, done.parents(tx, [item_id for item_id, is_owed in page if is_owed]))
    granted = answer is approvals.Answer.GRANTED
    replaced = replacing.replaced_by(link, links.from_parent(tx, link.parent)) if link.swap else []
    owed = [each for each in missing if granted or not (replaced or _needs_approval(link, each, unseen=True))]
    if len(owed) < len(missing) and answer is None:
        reason = (
            f"Items of {parent.job} for {run.period.key} were done before {run.job} followed it, and may have been "
            f"followed by hand. They would now get their items of {run.job}."
        )
        reason = replacing.reason_for_items(link, replaced) if replaced else reason
        approvals.ask(tx, run.job, run.id, reason, approvals.Subject.ITEMS)
    _add_late(tx, link, run, owed)
    return page[-1][0] if len(page) == limit else None


def supply(tx: Tx, job: str, period: str | None, keys: Collection[str]) -> None:
    """Add the items for these keys that the job, and those that feed it, lack although their parents are done.

    This is for keys whose way through an earlier pipeline is unfinished, so nobody has followed them by hand.
    """
    link, run = links.feeding(tx, job), None if period is None else runs.find(tx, job, period)
    if link is None or (period is not None and (run is None or run.parent_run_id is None or run.life.pruned)):
        return
    if missing := sorted(set(keys) - inserts.find(tx, job, run.id if run else NO_RUN, list(keys)).keys()):
        supply(tx, link.parent, period, missing)
        if parents := [each for each in _parents(tx, link, run, missing) if each.state == ItemState.DONE]:
            _add_late(tx, link, None if period is None else _open_run(tx, job, period), parents)


def make_again(tx: Tx, link: Link, run: Run | None, locked: Sequence[Locked]) -> list[Locked]:
    """Give items that are not running what their done parents pass on. Returns those that have no such parent."""
    parents = {each.key: each for each in _parents(tx, link, run, [item.key for item in locked], _run_id(locked))}
    ready = {key for key, each in parents.items() if each.state == ItemState.DONE and not _input_is_missing(link, each)}
    pairs = [(item, parents[item.key]) for item in locked if item.key in ready]
    _replace_payloads(tx, link, pairs, run_cancelled=bool(run and run.life.cancelling))
    return [item for item in locked if item.key not in ready]


def give_up(tx: Tx, link: Link, run: Run | None, locked: Sequence[Locked]) -> None:
    """End queued items whose parents have no payload for them. A redo of a parent brings its item back."""
    parents = _parents(tx, link, run, [item.key for item in locked], _run_id(locked))
    finished = {each.key for each in parents if each.state == ItemState.DONE}
    if without_result := [item.id for item in locked if item.key in finished]:
        _die_of_missing_result(tx, link, without_result)
    error = f"No worker fits its payload, and {link.parent} has no done item with its key"
    item_transitions.end_without_input(
        tx, [item.id for item in locked if item.key not in finished], ItemState.CANCELLED, error
    )


def on_their_way(tx: Tx, link: Link, run: Run | None, keys: Collection[str], run_id: int) -> set[str]:
    """The keys for which the parent, or a job that feeds it, has an item that may yet be done."""
    parents = _parents(tx, link, run, keys, run_id)
    coming = {each.key for each in parents if each.state not in (ItemState.DONE, ItemState.CANCELLED)}
    absent = set(keys) - {each.key for each in parents}
    parent_run = runs.get(tx, run.parent_run_id) if run and run.parent_run_id else None
    if absent and (above := links.feeding(tx, link.parent)) and (parent_run or not run):
        coming |= on_their_way(tx, above, parent_run, absent, run_id)
    return coming


def _run_id(items: Sequence[Locked | Parent]) -> int:
    """Of items that are in no run. Their parents and followers have the same: `NO_RUN`, or that of a gather."""
    return items[0].run_id if items else NO_RUN


def _parents(tx: Tx, link: Link, run: Run | None, keys: Collection[str], run_id: int = NO_RUN) -> list[Parent]:
    if run and not run.parent_run_id:
        return []
    run_id = run.parent_run_id if run and run.parent_run_id else run_id
    return _as_of_now(tx, link, done.parents(tx, inserts.find(tx, link.parent, run_id, list(keys)).values()))


def _as_of_now(tx: Tx, link: Link, parents: list[Parent]) -> list[Parent]:
    """They may be older than the links. One that would pass on another job's payload than is wanted has none."""
    if link.kind is LinkKind.RESULT or not parents:
        return parents
    stored = revisions.of_jobs(tx, [link.parent, link.follower])
    wanted = stored.get((link.follower, link.revision or 0))

    def has_other_maker(parent: Parent) -> bool:
        made = stored.get((link.parent, parent.revision or 0))
        return bool(made and wanted and (made.revision.maker or (link.parent, link.kind)) != wanted.revision.maker)

    return [parent._replace(payload=_OUTDATED) if has_other_maker(parent) else parent for parent in parents]


def _needs_approval(link: Link, parent: Parent, *, unseen: bool = False) -> bool:
    """Whether the item may have been done before the link existed, and no repair has named the follower since.

    `unseen` is for one that this transaction has not completed itself.
    """
    if parent.id > link.last_item_id or link.follower in _names(parent.redo_followers):
        return False
    was_done = parent.generation and NEVER_DONE not in (parent.redo_followers or "")
    return bool(was_done or (unseen and parent.started_at and parent.started_at <= link.created_at))


def _is_granted(tx: Tx, link: Link, period: str) -> bool:
    run = runs.find(tx, link.follower, period)
    return run is not None and approvals.answer_for(tx, run.id) is approvals.Answer.GRANTED


def _add_late(tx: Tx, link: Link, run: Run | None, parents: Sequence[Parent]) -> None:
    if parents:
        _add(tx, link, run, parents)
        if run and run.life.reopened:
            following.outdate_followers(tx, run)


def _open_run(tx: Tx, follower: str, period: str) -> Run | None:
    """None while the period has not converged on the link. What is missed meanwhile is added before the run ends."""
    run = runs.find_shared(tx, follower, period)
    if run is None or run.parent_run_id is None or run.life.pruned:
        return None
    return run if run.life.is_open else following.rescan(tx, runs.get(tx, run.id, lock=True))


def _input(link: Link, parent: Parent) -> str | None:
    """The follower's payload. None if the parent passes nothing on, or its input is missing."""
    if parent.payload == ERASED:
        return None
    if link.kind is LinkKind.RESULT:
        return None if parent.result == _NONE else parent.result
    return None if parent.payload == _OUTDATED else parent.payload


def _input_is_missing(link: Link, parent: Parent) -> bool:
    if parent.payload == ERASED:
        return False
    return parent.result is None if link.kind is LinkKind.RESULT else parent.payload == _OUTDATED


def _add(tx: Tx, link: Link, run: Run | None, parents: Sequence[Parent]) -> None:
    run_id, by_trace = run.id if run else _run_id(parents), defaultdict(list)
    for parent in parents:
        if (payload := _input(link, parent)) is not None:
            by_trace[parent.trace].append((parent.key, payload))
    groups = {parent.key: parent.item_group for parent in parents if parent.item_group is not None}

    def batch(rows: Sequence[tuple[str, str]], trace: str | None = None) -> inserts.Batch:
        new = inserts.Batch(link.follower, rows, run_id, trace, revision=link.revision)
        return inserts.grouped(new, groups, jobs.definition_or_default(tx, link.follower)) if groups else new

    add = item_transitions.add_cancelled if run and run.life.cancelling else inserts.add
    added: dict[str, int] = {}
    for trace, rows in by_trace.items():
        added |= add(tx, batch(rows, trace))
    if rows := [(parent.key, _NONE) for parent in parents if _input_is_missing(link, parent)]:
        added |= (without_input := item_transitions.add_cancelled(tx, batch(rows)))
        _die_of_missing_result(tx, link, without_input.values())
    fed = [(added[parent.key], parent) for parent in parents if parent.key in added]
    item_transitions.set_periods(tx, {item_id: parent.own_period for item_id, parent in fed if parent.own_period})
    item_transitions.mark_again(tx, [item_id for item_id, parent in fed if parent.again_from is not None])
    # A stage that was inserted hands a repair on to the later stages, which have their items already.
    for names in {parent.redo_followers for _, parent in fed if parent.id <= link.last_item_id} - {None}:
        item_transitions.name_followers(tx, [i for i, parent in fed if parent.redo_followers == names], _names(names))
    if known := [key for rows in by_trace.values() for key, _ in rows if key not in added]:
        # They were made through another link, and may be waiting for this payload.
        misfits.set_check(tx, inserts.find(tx, link.follower, run_id, known).values(), tx.now, stuck=False)


def _die_of_missing_result(tx: Tx, link: Link, ids: Collection[int]) -> None:
    error = (
        f"The item of {link.parent} was done by earlier code, and stored no {link.kind} that this code takes. "
        f"`cronfan redo {link.parent}` with this key makes one"
    )
    item_transitions.end_without_input(tx, ids, ItemState.DEAD, error)
    deaths.announce(tx, link.follower, jobs.definition_or_default(tx, link.follower).dead_hook, ids)


def _update_known(tx: Tx, link: Link, run: Run | None, redone: Sequence[Parent]) -> set[str]:
    """Give the follower's existing items what their redone parents pass on now. Returns their keys."""
    run_id, parents = run.id if run else _run_id(redone), {parent.key: parent for parent in redone}
    found = item_transitions.lock(tx, inserts.find(tx, link.follower, run_id, list(parents)).values())
    item_transitions.mark_again(tx, [item.id for item in found if parents[item.key].again_from is not None])
    item_transitions.move_to_groups(tx, link.follower, {item.id: parents[item.key].item_group for item in found})
    cancelled, keys = bool(run and run.life.cancelling), {item.key for item in found}
    # A change is new data, but a redo brings back nothing that was erased.
    found = [item for item in found if not item.erased or AGAIN in _names(parents[item.key].redo_followers)]
    found = [item for item in found if not _restart_cancelled(tx, link, item, parents[item.key])]
    if unattempted := [item for item in found if item.first_attempt_at is None]:
        _replace_payloads(tx, link, [(item, parents[item.key]) for item in unattempted], run_cancelled=cancelled)
    if attempted := [item for item in found if item.first_attempt_at is not None]:
        inputs, earlier = {}, stale_inputs.of_items(tx, [item.id for item in attempted])
        for item in attempted:
            payload, named = _input(link, parents[item.key]), _names(parents[item.key].redo_followers)
            promised = earlier[item.id].followers if item.id in earlier else None
            wanted = link.follower in named or promised is not None
            possible = payload is not None and not cancelled and item.state != ItemState.CANCELLED
            followers = named | (promised or set()) if wanted and possible else None
            inputs[item.id] = NewInput(payload, followers, link.revision)
        stale_inputs.put(tx, link.follower, run_id, inputs)
        redo_pending(tx, link.follower, attempted)
    return keys


def _restart_cancelled(tx: Tx, link: Link, item: Locked, parent: Parent) -> bool:
    """A cancel was meant for the earlier payload, and a change promises a start with the new one."""
    if item.state != ItemState.CANCELLED:
        return False
    payload, names = _input(link, parent), _names(parent.redo_followers)
    if AGAIN not in names or payload is None:
        return False
    item_transitions.set_payloads(tx, {item.id: (payload, link.revision)})
    stale_inputs.discard(tx, [item.id])
    item_transitions.start_generation(tx, link.follower, [item.id], names)
    return True


def _replace_payloads(tx: Tx, link: Link, pairs: Sequence[tuple[Locked, Parent]], *, run_cancelled: bool) -> None:
    """Each item with its parent."""
    payloads, nothing, missing, renamed = {}, [], [], defaultdict(list)
    for item, parent in pairs:
        if (payload := _input(link, parent)) is not None:
            payloads[item.id] = payload, link.revision
        elif not _input_is_missing(link, parent):
            nothing.append(item.id)
        elif item.state == ItemState.QUEUED:
            missing.append(item.id)
        elif not item.no_input:
            nothing.append(item.id)
        if item.redo_followers or parent.redo_followers:
            renamed[_names(item.redo_followers) | _names(parent.redo_followers)].append(item.id)
    item_transitions.set_payloads(tx, payloads)
    # An operator's cancel must outlast the time without a payload, in which the item is cancelled anyway.
    by_order = [item.id for item, _ in pairs if item.state == ItemState.CANCELLED and not item.no_input]
    item_transitions.cancel_when_ended(tx, set(by_order).intersection(nothing), stop=False)
    had_no_input = [item.id for item, _ in pairs if item.no_input and not item.cancelling and item.id in payloads]
    if run_cancelled:
        item_transitions.cancel(tx, had_no_input)
    else:
        item_transitions.revive(tx, link.follower, had_no_input, last_error=None, cause=None)
    error = f"The item of {link.parent} passes nothing on"
    item_transitions.end_without_input(tx, nothing, ItemState.CANCELLED, error)
    if missing:
        _die_of_missing_result(tx, link, missing)
    for names, ids in renamed.items():
        item_transitions.name_followers(tx, ids, names)


def redo_pending(tx: Tx, job: str, locked: Sequence[Locked], *, cancelled: bool = False) -> list[int]:
    """Redo those of the items that wait for it and are not running. One that was cancelled meanwhile becomes stale."""
    inputs, groups = stale_inputs.of_items(tx, [item.id for item in locked]), defaultdict(list)
    for item in locked:
        new = inputs.get(item.id)
        if new is None or new.followers is None or item.state == ItemState.RUNNING:
            continue
        if cancelled or item.state == ItemState.CANCELLED:
            stale_inputs.put(tx, job, item.run_id, {item.id: replace(new, followers=None)})
        else:
            groups[new.followers].append(item.id)
    return [item_id for names, ids in groups.items() for item_id in stale_inputs.redo(tx, job, ids, names)]


def _names(stored: str | None) -> frozenset[str]:
    return frozenset(json.loads(stored or "[]")) - {NEVER_DONE}
