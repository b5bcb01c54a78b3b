"""Deciding which stored job each name in the code means.

Old processes go on beside new ones, so no row or queue is ever renamed: `was` only adds an alias.
"""

from collections.abc import Mapping

from cronfan.model.definition import Definition
from cronfan.model.names import FINISH_HOOK_SUFFIX, NameConflict, Names
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.jobs import aliases, links
from cronfan.store.jobs import definitions as jobs


def look_up(sql: Sql, definitions: Mapping[str, Definition]) -> Names:
    """The stored aliases, and those that this code adds. Without a new `was`, that is one statement."""
    rows = aliases.everything(sql)
    stored = {row.name: row.job for row in rows}
    for name, definition in definitions.items():
        if (was := definition.was) and (new := stored.get(name, name)) != (old := stored.get(was, was)):
            kept, given_up = (new, old) if _keeps_new_name(sql, name, was, new, old) else (old, new)
            stored = {alias: kept if job == given_up else job for alias, job in stored.items()} | {given_up: kept}
    for name, job in stored.items():
        others = [job, *(alias for alias, its_job in stored.items() if its_job == job and alias != name)]
        if name in definitions and (other := next((each for each in others if each in definitions), None)):
            raise NameConflict(
                f"{other!r} and {name!r} are names of one job, since it was renamed. Give the new job another name"
            )
    return Names(stored, (*(row.name for row in rows if row.in_use), *definitions))


def settle(tx: Tx, definitions: Mapping[str, Definition], *, current: bool) -> Names:
    """Store the aliases that this code adds. With `current`, processes without the code show its names."""
    names = look_up(tx, definitions)
    if not names.aliases:
        return names
    known = {row.name: row.job for row in aliases.everything(tx)}
    aliases.put(tx, {name: job for name, job in names.aliases.items() if known.get(name) != job})
    # The name has a row of its own if it was deployed without `was` at first.
    for name in sorted(names.aliases.keys() & jobs.names(tx)):
        jobs.locked(tx, name)
        if not aliases.has_history(tx, name):
            _forget(tx, name, names.stored(name))
        elif name not in known:
            # A run has started while this waited for the lock.
            raise _both_have_history(name, names.stored(name))
    if current:
        present = {names.stored(name) for name in definitions}
        rows = [row for row in aliases.everything(tx) if row.job in present]
        aliases.set_in_use(tx, [row.name for row in rows if row.in_use and row.name not in definitions], False)
        aliases.set_in_use(tx, [row.name for row in rows if not row.in_use and row.name in definitions], True)
    return names


def _keeps_new_name(sql: Sql, name: str, was: str, new: str, old: str) -> bool:
    """Only if this database has never had the old one, since a process may have looked that up already."""
    if not aliases.is_known(sql, old):
        return aliases.is_known(sql, new)
    if aliases.has_history(sql, new):
        raise _both_have_history(name, was)
    return False


def _forget(tx: Tx, name: str, successor: str) -> None:
    before = links.everything(tx)
    aliases.forget_job(tx, name, successor)
    if not aliases.has_history(tx, hook := name + FINISH_HOOK_SUFFIX):
        aliases.forget_job(tx, hook, successor + FINISH_HOOK_SUFFIX)
    links.rewire(tx, before)


def _both_have_history(name: str, was: str) -> NameConflict:
    return NameConflict(
        f"job {name!r}: was={was!r} cannot make them one job, because both have a history. Remove was, and they stay "
        "two jobs; or take a name that has never been used"
    )
