"""What has happened to one item, from when it was stored to its end."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from cronfan import App
from cronfan.admin import reports
from cronfan.model.item_states import ItemState
from cronfan.store.items.query import Attempt, StoredItem
from cronfan.store.reports.audit import AuditEntry, Only
from cronfan.store.reports.browsing import LastClaim
from cronfan_tools.web.wording import span

_MOST_ENTRIES = 200
_VERBS = {"retry": "Retried", "redo": "Redone", "cancel": "Cancelled", "again": "Asked for again", "erase": "Erased"}


@dataclass(frozen=True)
class Event:
    at: datetime
    look: str
    what: str
    detail: str = ""


def actions_on(app: App, item: StoredItem, claim: LastClaim, revivals: Mapping[int, AuditEntry]) -> list[AuditEntry]:
    """The audit trail's entries for the item, newest first. Of one that names no item, the item must show a trace."""
    traces = {"redo": item.generation > 0, "cancel": item.state is ItemState.CANCELLED or claim.cancelling}
    own = {"group": item.group, "id": item.id}

    def reaches(entry: AuditEntry) -> bool:
        filters = entry.filters
        if any(filters.get(name, value) != value for name, value in own.items()):
            return False
        if item.id not in filters.get("ids", [item.id]) or item.key not in filters.get("keys", [item.key]):
            return False
        is_named = not filters.keys().isdisjoint({"id", "ids", "keys"})
        return is_named or entry in revivals.values() or traces.get(entry.action, False)

    only = Only(since=item.created_at, reaching=item.period)
    found = reports.audit(app, item.job, limit=_MOST_ENTRIES, only=only)
    return [entry for entry in found if entry.period in (None, item.period) and reaches(entry)]


def events(
    item: StoredItem, attempts: Sequence[Attempt], claim: LastClaim, actions: Sequence[AuditEntry]
) -> list[Event]:
    """Oldest first."""
    found = [Event(item.created_at, "pending", "Enqueued" if item.period is None else "Stored in its run")]
    for each in attempts:
        look, took = "done" if each.ending == "done" else "failed", "" if each.seconds is None else span(each.seconds)
        what = f"Attempt {each.number}: {each.ending.replace('_', ' ')}"
        found.append(Event(each.finished_at, look, what, f"on {each.worker}{f', after {took}' if took else ''}"))
    found += [Event(each.at, "owed", _verb(each), f"by {each.actor} ({each.via})") for each in reversed(actions)]
    return sorted([*found, *_last_claim(item, attempts, claim)], key=lambda event: event.at)


def _verb(entry: AuditEntry) -> str:
    if entry.filters.get("kill"):
        return "Asked to end its process"
    return "Asked to stop" if entry.filters.get("running") else _VERBS.get(entry.action, entry.action.capitalize())


def _last_claim(item: StoredItem, attempts: Sequence[Attempt], claim: LastClaim) -> Iterator[Event]:
    """A success leaves no record of its own, unless it is a command's."""
    began, ended = item.started_at, item.finished_at
    is_recorded = any(each.started_at == began for each in attempts)
    if began and not is_recorded and item.state in (ItemState.RUNNING, ItemState.DONE, ItemState.CANCELLED):
        number = item.attempts + (item.state is not ItemState.DONE)
        yield Event(began, "running", f"Attempt {number} began", f"on {claim.worker}" if claim.worker else "")
    if ended and item.state not in (ItemState.QUEUED, ItemState.RUNNING):
        took = began and item.state is ItemState.DONE and f"{span((ended - began).total_seconds())} after its claim"
        yield Event(ended, item.state, item.state.capitalize(), took or "")
