"""The audit trail: one row for each thing that a person or a program did, written with the change."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func, select

from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.schema.tables import audit


class Actor(NamedTuple):
    name: str
    via: str
    """`cli`, `web`, `api` or `python`, or `leader` for what the leader finishes unasked."""


@dataclass(frozen=True)
class AuditEntry:
    at: datetime
    actor: str
    via: str
    action: str
    job: str
    period: str | None
    filters: dict[str, Any]
    items: int


@dataclass(frozen=True)
class Only:
    """Some entries. The times include `since`, and not `until`."""

    actor: str | None = None
    """Part of the name, in any case."""
    action: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    reaching: str | None = None
    """A period. Entries that name none count too."""


def add(
    tx: Tx,
    actor: Actor,
    action: str,
    job: str,
    period: str | None = None,
    filters: Mapping[str, Any] | None = None,
    items: int = 0,
) -> int:
    """Filters that are None or False are left out."""
    given = {name: value for name, value in (filters or {}).items() if value is not None and value is not False}
    values = {"action": action, "job": job, "period": period, "filters": json.dumps(given), "items": items}
    key = tx.execute(audit.insert().values(at=tx.now, actor=actor.name, via=actor.via, **values)).inserted_primary_key
    return int(key[0])


def count(tx: Tx, entry_id: int, items: int, running: int = 0) -> None:
    """Add the items that a further batch has changed, and the running ones that it has marked."""
    if items or running:
        update = audit.update().where(audit.c.id == entry_id)
        tx.execute(update.values(items=audit.c["items"] + items, running=audit.c.running + running))


def count_rescanned(tx: Tx, job: str, period: str, items: int) -> None:
    """Add new keys to the period's last rescan, whose command has ended before the source was read."""
    query = select(func.max(audit.c.id)).where(audit.c.job == job, audit.c.period == period, audit.c.action == "rescan")
    if entry_id := tx.execute(query).scalar():
        count(tx, entry_id, items)


def counts(tx: Tx, entry_id: int) -> tuple[int, int]:
    items, running = tx.execute(select(audit.c["items"], audit.c.running).where(audit.c.id == entry_id)).one()
    return items, running


def actor_of(tx: Tx, entry_id: int) -> Actor:
    return Actor(*tx.execute(select(audit.c.actor, audit.c.via).where(audit.c.id == entry_id)).one())


def newest(tx: Tx, job: str | None, limit: int, offset: int = 0, only: Only | None = None) -> list[AuditEntry]:
    c, only = audit.c, only or Only()
    query = select(audit).order_by(c.id.desc()).limit(limit).offset(offset)
    if only.actor:
        query = query.where(c.actor.icontains(only.actor, autoescape=True))
    if only.action:
        query = query.where(c.action == only.action)
    if only.since:
        query = query.where(c.at >= only.since)
    if only.until:
        query = query.where(c.at < only.until)
    if only.reaching:
        query = query.where(c.period.is_(None) | (c.period == only.reaching))
    return _entries(tx, query if job is None else query.where(audit.c.job == job))


def revivals(tx: Tx, job: str, period: str | None, since: datetime, limit: int = 1000) -> list[AuditEntry]:
    """The retries and redos that changed items, and may have reached those of this period. Oldest first."""
    c = audit.c
    query = select(audit).where(c.job == job, c.action.in_(["retry", "redo"]), c.at >= since, c["items"] > 0)
    return _entries(tx, query.where(c.period.is_(None) | (c.period == period)).order_by(c.id).limit(limit))


def _entries(tx: Tx, query: Any) -> list[AuditEntry]:
    return [from_row(AuditEntry, row, filters=json.loads(row.filters)) for row in tx.execute(query)]
