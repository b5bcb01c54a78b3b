"""Which job follows which. A link outlives its follower's code, so a deploy of older code loses no follower."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import bindparam, exists, select

from cronfan.model.definition import Definition
from cronfan.model.run_states import Phase, RunState
from cronfan.model.schedules.trigger import INSTANT
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import jobs, links, runs


class LinkKind(StrEnum):
    AFTER = "after"
    PAYLOAD = "payload"
    """`each`, where the follower gets the parent's payload."""
    RESULT = "result"
    """`each`, where it gets the parent's result."""


@dataclass(frozen=True)
class Link:
    parent: str
    follower: str
    kind: LinkKind
    created_at: datetime
    checked_until: datetime

    @property
    def each(self) -> bool:
        return self.kind is not LinkKind.AFTER


_ALL = select(links).order_by(links.c.parent, links.c.follower)
_FROM_PARENT, _TO_FOLLOWER = (_ALL.where(end == bindparam("job")) for end in (links.c.parent, links.c.follower))
# A leader of format 1 may have finished these runs, or the follower was not in the code at the time.
_UNCHECKED_RUNS = (
    runs.c.state.in_([RunState.SUCCEEDED, RunState.CANCELLED]),
    runs.c.phase != Phase.OPEN,
)
BEHIND = select(links).where(
    links.c.kind == LinkKind.AFTER,
    exists().where(jobs.c.name == links.c.follower, ~jobs.c.orphaned),
    exists().where(runs.c.job == links.c.parent, runs.c.finished_at >= links.c.checked_until, *_UNCHECKED_RUNS),
)


def everything(tx: Tx) -> list[Link]:
    return _all(tx, _ALL)


def from_parent(tx: Tx, job: str) -> list[Link]:
    return _all(tx, _FROM_PARENT, {"job": job})


def to_follower(tx: Tx, job: str) -> list[Link]:
    return _all(tx, _TO_FOLLOWER, {"job": job})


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
            tx.execute(links.insert().values(**link, created_at=tx.now, checked_until=tx.now + INSTANT))
    _mark_feeding_jobs(tx)


def detach(tx: Tx, follower: str) -> None:
    """The job follows nobody any more."""
    tx.execute(links.delete().where(links.c.follower == follower))
    _mark_feeding_jobs(tx)


def _mark_feeding_jobs(tx: Tx) -> None:
    feeding = {link.parent for link in everything(tx) if link.each}
    marked = set(tx.execute(select(jobs.c.name).where(jobs.c.feeds)).scalars())
    for name in sorted(feeding ^ marked):
        tx.execute(jobs.update().where(jobs.c.name == name).values(feeds=name in feeding))


def _kind(follower: Definition, parent: Definition | None) -> LinkKind:
    if follower.each is None:
        return LinkKind.AFTER
    return LinkKind.RESULT if parent and parent.result else LinkKind.PAYLOAD


def _only(parent: str, follower: str) -> tuple[Any, Any]:
    return links.c.parent == parent, links.c.follower == follower


def _all(tx: Tx, query: Any, parameters: Any = None) -> list[Link]:
    rows = tx.execute(query, parameters)
    return [Link(row.parent, row.follower, LinkKind(row.kind), row.created_at, row.checked_until) for row in rows]
