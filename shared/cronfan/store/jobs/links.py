"""Which job follows which. A link outlives its follower's code, so a deploy of older code loses no follower."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, exists, func, select

from cronfan.model.definition import Definition
from cronfan.model.revisions import Edge, LinkKind
from cronfan.model.run_states import Phase, RunState
from cronfan.model.schedules.trigger import INSTANT
from cronfan.runtime.processes import new_id
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.schema.tables import items, jobs, links, runs


@dataclass(frozen=True)
class Link:
    parent: str
    follower: str
    kind: LinkKind
    created_at: datetime
    checked_until: datetime
    last_item_id: int
    last_run_id: int
    """Items and runs up to these ids are older than the link."""
    revision: int | None
    """The fingerprint that the follower's new items get."""
    left: bool
    """The follower has left the code, and the parent has not."""
    swap: int | None
    """The follower's."""

    @property
    def edge(self) -> Edge:
        return Edge(self.parent, self.follower, self.kind)

    @property
    def each(self) -> bool:
        return self.kind is not LinkKind.AFTER


def _of_job(column: Any, name: Any) -> Any:
    return select(column).where(jobs.c.name == name).scalar_subquery()


_LEFT = _of_job(jobs.c.orphaned, links.c.follower) & ~_of_job(jobs.c.orphaned, links.c.parent)
_OF_FOLLOWER = [_of_job(jobs.c[name], links.c.follower).label(name) for name in ("revision", "swap")]
_ALL = select(links, *_OF_FOLLOWER, _LEFT.label("has_left")).order_by(links.c.parent, links.c.follower)
_ENDS = select(links.c.parent, links.c.follower)
_FROM_PARENT, _TO_FOLLOWER = (_ALL.where(end == bindparam("job")) for end in (links.c.parent, links.c.follower))
# The follower may have been out of the code when these runs finished.
_UNCHECKED_RUNS = (
    runs.c.state.in_([RunState.SUCCEEDED, RunState.CANCELLED, RunState.FAILED]),
    (runs.c.state != RunState.FAILED) | runs.c.tolerated,
    runs.c.phase != Phase.OPEN,
)
BEHIND = select(links).where(
    links.c.kind == LinkKind.AFTER,
    exists().where(jobs.c.name == links.c.follower, ~jobs.c.orphaned),
    exists().where(runs.c.job == links.c.parent, runs.c.finished_at >= links.c.checked_until, *_UNCHECKED_RUNS),
)


def everything(tx: Tx) -> list[Link]:
    return _all(tx, _ALL)


def linked_jobs(tx: Tx) -> set[str]:
    """Those that follow another, or are followed."""
    return {end for ends in tx.execute(_ENDS) for end in ends}


def from_parent(tx: Tx, job: str) -> list[Link]:
    return _all(tx, _FROM_PARENT, {"job": job})


def to_follower(tx: Tx, job: str) -> list[Link]:
    return _all(tx, _TO_FOLLOWER, {"job": job})


def feeding(tx: Tx, job: str) -> Link | None:
    """The link through which the job gets its items."""
    return next((link for link in to_follower(tx, job) if link.each), None)


def wiring(tx: Tx, job: str) -> int:
    return int(tx.execute(select(jobs.c.wiring).where(jobs.c.name == job)).scalar() or 0)


def by_job(everything: Iterable[Link]) -> dict[str, list[Link]]:
    """The links through `each`, under both of their ends."""
    found = defaultdict(list)
    for link in everything:
        for end in (link.parent, link.follower) if link.each else ():
            found[end].append(link)
    return found


def fed_jobs(tx: Tx, job: str) -> set[str]:
    """The job, and all that it reaches through `each` alone."""
    return {job}.union(*(fed_jobs(tx, link.follower) for link in from_parent(tx, job) if link.each))


def unchecked_runs(tx: Tx, link: Link, limit: int) -> list[int]:
    """The ids of the oldest such runs, and of any that finished in the same instant as the last of them."""
    where = runs.c.job == link.parent, runs.c.finished_at >= link.checked_until, *_UNCHECKED_RUNS
    times = tx.execute(select(runs.c.finished_at).where(*where).order_by(runs.c.finished_at).limit(limit)).all()
    if not times:
        return []
    query = select(runs.c.id).where(*where, runs.c.finished_at <= times[-1][0])
    return list(tx.execute(query.order_by(runs.c.finished_at, runs.c.id)).scalars())


def set_checked(tx: Tx, link: Link, until: datetime) -> None:
    tx.execute(links.update().where(*_only(link.parent, link.follower)).values(checked_until=until))


def define(tx: Tx, definitions: Mapping[str, Definition], followers: Collection[str]) -> None:
    """Make the links of these followers what their definitions say."""
    wanted = {
        (parent, name): _kind(definitions[name], definitions.get(parent))
        for name in followers
        for parent in definitions[name].parents
    }
    stored = {(link.parent, link.follower): link.kind for link in everything(tx)}
    for (parent, follower), kind in stored.items():
        if follower in followers and (parent, follower) not in wanted:
            tx.execute(links.delete().where(*_only(parent, follower)))
        elif wanted.get((parent, follower), kind) != kind:
            tx.execute(links.update().where(*_only(parent, follower)).values(kind=wanted[parent, follower]))
    for parent, follower in sorted(wanted.keys() - stored.keys()):
        link = {"parent": parent, "follower": follower, "kind": wanted[parent, follower]}
        # Schedulers that start together take turns here, on the follower's row.
        tx.execute(select(jobs.c.name).where(jobs.c.name == follower).with_for_update())
        if not _all(tx, _ALL.where(*_only(parent, follower))):
            newest = [tx.execute(select(func.max(table.c.id))).scalar() or 0 for table in (items, runs)]
            age = {"created_at": tx.now, "last_item_id": newest[0], "last_run_id": newest[1]}
            tx.execute(links.insert().values(**link, **age, checked_until=tx.now + INSTANT))


def detach(tx: Tx, follower: str) -> None:
    """The job follows nobody any more."""
    before = everything(tx)
    tx.execute(links.delete().where(links.c.follower == follower))
    rewire(tx, before)


def rewire(tx: Tx, before: Collection[Link]) -> list[str]:
    """Have workers look again at the jobs whose links have changed since, and return these."""
    old, new = by_job(before), by_job(everything(tx))

    def seen(its: list[Link]) -> set[object]:
        return {(link.edge, link.left, link.last_item_id) for link in its}

    changed = [job for job in sorted({*old, *new}) if seen(old[job]) != seen(new[job])]
    for job in changed:
        tx.execute(jobs.update().where(jobs.c.name == job).values(wiring=new_id()))
        tx.wake(job)
    return changed


def _kind(follower: Definition, parent: Definition | None) -> LinkKind:
    if follower.each is None:
        return LinkKind.AFTER
    return LinkKind.RESULT if parent and parent.result else LinkKind.PAYLOAD


def _only(parent: str, follower: str) -> tuple[Any, Any]:
    return links.c.parent == parent, links.c.follower == follower


def _all(tx: Tx, query: Any, parameters: Any = None) -> list[Link]:
    rows = tx.execute(query, parameters)
    return [from_row(Link, row, kind=LinkKind(row.kind), left=bool(row.has_left)) for row in rows]
