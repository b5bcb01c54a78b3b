"""Storing the jobs of the code that a scheduler or a worker has started with."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from cronfan.engine import following, replacing, waiting
from cronfan.errors import ConfigError
from cronfan.model import followers, planning
from cronfan.model.definition import Definition
from cronfan.model.item_states import ItemState
from cronfan.model.planning import Cursor
from cronfan.model.revisions import Revision
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.spans import span_of
from cronfan.store.db.transaction import Tx
from cronfan.store.items import handovers, misfits
from cronfan.store.items.query import LACKS_INPUT
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links, revisions
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.jobs.links import Link
from cronfan.store.runs import period_waits
from cronfan.store.runs import query as runs

_UNFINISHED = [ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD]


def introduce(
    tx: Tx, names: Collection[str], definitions: Mapping[str, Definition], coded: Mapping[str, Revision]
) -> None:
    """For a worker. It stores links only for a pipeline that no scheduler has, and so has no other view of."""
    wanted = followers.fed_by(names, definitions)
    wanted |= {parent for name in wanted if (parent := definitions[name].each)}
    jobs.introduce(tx, {name: definitions[name] for name in wanted})
    revisions.add_all(tx, coded)
    before, unseen = (
        links.everything(tx),
        {job.name for job in jobs.everything(tx) if job.revision is None and job.orphaned},
    )
    unlinked = (wanted & unseen) - {link.follower for link in before}
    if new := {name for name in unlinked if definitions[name].each in unseen}:
        links.define(tx, definitions, new)
        links.rewire(tx, before)


def define(tx: Tx, definitions: Mapping[str, Definition], coded: Mapping[str, Revision]) -> None:
    """Make these the jobs that the leader plans, and these revisions current. All other jobs become orphans."""
    before = links.everything(tx)
    # Read by the old links, since a period that waits for a job which leaves `after` shows nowhere afterwards.
    waits = {name: _awaited_periods(tx, name) for name in _with_other_parents(before, definitions)}
    jobs.introduce(tx, definitions)
    # Only a job that changes is locked, so that one stuck lock keeps no scheduler from starting.
    for seen in (stored := jobs.everything(tx)):
        if (definition := definitions.get(seen.name)) is None:
            if not seen.orphaned:
                jobs.orphan(tx, seen.name)
        elif not jobs.is_defined_as(seen, definition, _new_cursor(tx, seen, definition)):
            jobs.save(tx, seen.name, definition, _new_cursor(tx, jobs.locked(tx, seen.name), definition))
    replacing.note_swap(tx, stored, definitions)
    revisions.add_all(tx, coded)
    revisions.make_current(tx, coded)
    links.define(tx, definitions, definitions.keys())
    for name in links.rewire(tx, before):
        misfits.check_all(tx, name)
    _hand_over(tx, before)
    period_waits.check_all(tx)
    for name, periods in waits.items():
        for period in periods:
            _decide_again(tx, name, period)


def _with_other_parents(stored: Collection[Link], definitions: Mapping[str, Definition]) -> list[str]:
    """The jobs that had `after`, and now follow other jobs or in another way."""
    had = defaultdict[str, set[str]](set)
    for link in stored:
        had[link.follower] |= set() if link.each else {link.parent}
    return [name for name, new in definitions.items() if new.parents and had[name] not in (set(), set(new.after))]


def _awaited_periods(tx: Tx, job: str) -> list[str]:
    """Those that the job waits for, or that a job before it does."""
    chain = [job]
    for name in chain:
        chain += [link.parent for link in links.to_follower(tx, name) if link.parent not in chain]
    return list(dict.fromkeys(wait.period.key for name in chain for wait in waiting.of_job(tx, name)))


def _decide_again(tx: Tx, job: str, period: str) -> None:
    if links.feeding(tx, job):
        following.converge(tx, job, period, wait=True)
        return
    for link in links.to_follower(tx, job):
        if (parent := runs.find(tx, link.parent, period)) and parent.life.usable:
            following.follow_link(tx, link, parent, wait=True)
            return


def _hand_over(tx: Tx, before: Collection[Link]) -> None:
    """A key that was on its way to a follower, through a stage that no longer leads there, must still arrive."""
    old, new = ({link.follower: link.parent for link in each if link.each} for each in (before, links.everything(tx)))
    for follower in sorted(old.keys() & new.keys()):
        was_above, still_above = _feeders(follower, old), _feeders(follower, new)
        if was_above != still_above:
            handovers.stop_waiting(tx, follower, still_above)
        if old[follower] == new[follower]:
            continue
        for place, job in enumerate(was_above):
            handovers.add(tx, follower, job, [ItemState.RUNNING] if job in still_above else _UNFINISHED)
            # A stage that has moved behind the job may have done the key already, and then passes it on no more.
            # In a run, `feeding.add_missing` finds such keys.
            if job in still_above and (moved := set(still_above[: still_above.index(job)]) - set(was_above[:place])):
                handovers.add(tx, follower, job, _UNFINISHED, handovers.enqueued_and_known_to(moved), until_done=True)
        # Only a redo of its new parent's item can mend one of these, so that parent needs the key.
        handovers.add(tx, new[follower], follower, [ItemState.DEAD], LACKS_INPUT)


def _feeders(job: str, parents: Mapping[str, str]) -> list[str]:
    """The nearest first."""
    return [parents[job], *_feeders(parents[job], parents)] if job in parents else []


def _new_cursor(tx: Tx, stored: StoredJob, definition: Definition) -> Cursor | None:
    try:
        return cursor_under(tx, stored, definition)
    except ConfigError:
        return planning.edited(None, None, definition.timetable, tx.now)


def cursor_under(tx: Tx, stored: StoredJob | None, definition: Definition) -> Cursor | None:
    """The job's cursor as it would be if a scheduler with this definition started now."""
    old = definition.timetable
    if stored is not None:
        try:
            old = stored.definition.timetable
            if old is not None:
                old.describe()
        except ConfigError:
            # What the broken schedule owes is best guessed by the new one.
            old = definition.timetable
    cursor = stored.cursor if stored else None
    if stored and cursor and cursor.covered is None and old and old != definition.timetable:
        cursor = _with_covered_time(tx, stored.name, cursor, old)
    return planning.edited(cursor, old, definition.timetable, tx.now)


def _with_covered_time(tx: Tx, job: str, cursor: Cursor, timetable: Timetable) -> Cursor:
    """The period before the cursor may have been run by hand, or planned by a format that stored only its key."""
    last = replace(timetable, start=None).latest(cursor.at)
    if last is None or (last.key != cursor.key and runs.find(tx, job, last.key) is None):
        return cursor
    return replace(cursor, key=last.key, covered=span_of(last).end)
