"""Which incidents have been told, and the messages that are yet to be sent."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import func, select

from cronfan.model.run_states import Phase
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.schema.tables import alert_messages, alerts, runs


@dataclass(frozen=True)
class Alert:
    incident: str
    seen_at: datetime | None = None
    told_at: datetime | None = None
    gone_at: datetime | None = None
    report: str | None = None


@dataclass(frozen=True)
class Message:
    id: int
    service: str
    incident: str
    report: str
    created_at: datetime
    due_at: datetime
    failures: int
    last_error: str | None


def everything(tx: Tx) -> dict[str, Alert]:
    return {row.incident: from_row(Alert, row) for row in tx.execute(select(alerts))}


def locked(tx: Tx, incident: str) -> Alert | None:
    """An incident that has no row gets an empty one. None if another transaction has just removed it."""
    tx.insert_missing(alerts, [{"incident": incident}])
    row = tx.execute(select(alerts).where(alerts.c.incident == incident).with_for_update()).first()
    return from_row(Alert, row) if row else None


def save(tx: Tx, alert: Alert) -> None:
    """One that has never been seen is removed."""
    its = alerts.c.incident == alert.incident
    tx.execute(alerts.update().where(its).values(asdict(alert)) if alert.seen_at else alerts.delete().where(its))


def jobs_under_repair(tx: Tx) -> set[str]:
    return set(tx.execute(select(runs.c.job).where(runs.c.phase == Phase.OPEN, runs.c.reopened)).scalars())


def add_messages(tx: Tx, services: Collection[str], incident: str, report: str) -> None:
    same = {"incident": incident, "report": report, "created_at": tx.now, "due_at": tx.now}
    if services:
        tx.execute(alert_messages.insert(), [{"service": service, **same} for service in services])


def first_messages(tx: Tx) -> list[Message]:
    """The oldest of each service."""
    c = alert_messages.c
    firsts = select(func.min(c.id)).group_by(c.service)
    return [from_row(Message, row) for row in tx.execute(select(alert_messages).where(c.id.in_(firsts)))]


def claim(tx: Tx, message: Message, until: datetime) -> bool:
    c = alert_messages.c
    update = alert_messages.update().where(c.id == message.id, c.due_at <= tx.now)
    return bool(tx.execute(update.values(due_at=until)).rowcount)


def postpone(tx: Tx, message: Message, until: datetime, error: str) -> None:
    update = alert_messages.update().where(alert_messages.c.id == message.id)
    tx.execute(update.values(due_at=until, failures=message.failures + 1, last_error=error))


def remove(tx: Tx, message: Message) -> None:
    tx.delete(alert_messages, [message.id])


def remove_older(tx: Tx, moment: datetime) -> int:
    return int(tx.execute(alert_messages.delete().where(alert_messages.c.created_at < moment)).rowcount)
