"""A copy of the committed rows, read through a connection of its own and none of cronfan's queries."""

import sqlite3
from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

import psycopg

# By table, without its prefix. The first column is the key.
_COLUMNS = {
    "runs": "id job period state phase fanned_out cancelling counts stale_since dismissed_at finished_at "
    "parent_run_id period_start period_end gate stopped tolerated",
    "items": "id job run_id key state generation attempts token alone cancelling stopping no_input payload result "
    "item_group due_at started_at finished_at",
    "new_inputs": "item_id state payload",
    "repairs": "id job run_id deferred progress",
    "outbox": "id job item_id lane due_at",
    "jobs": "name paused next_at",
    "skips": "id job first_period first_at last_at periods reason period_start period_end schedule",
    "misfits": "item_id job stuck",
    "approvals": "run_id||subject run_id job subject answer",
    "failures": "id run_id item_id judged",
    "holds": "scope held provider",
    "inbox": "id job item_key",
    "changes": "id job item_key payload cancelled inbox_id",
    "schedules": "name next_at",
    "group_items": "item_id job item_group admitted",
    "group_checks": "id job item_group",
    "checkpoints": "item_id||'/'||generation||'/'||name item_id kind value deadline ended_at signal_name",
    "signals": "name payload sent_at delivered",
    "gathers": "id item_id generation changed cancelled_at",
    "lease": "id term",
    "heartbeats": "id",
    "writes": "id job period key generation call",
}
_HEADLINE = ("job", "period", "key")


class Row(SimpleNamespace):
    @property
    def address(self):
        return self.job, self.period, self.key

    @property
    def closed(self):
        return self.phase != "open"

    @property
    def usable(self):
        return self.closed and (self.state == "succeeded" or (self.state == "failed" and bool(self.tolerated)))

    @property
    def pruned(self):
        return self.phase in ("pruning", "pruned")


class Mirror:
    """Each table is an attribute, which holds its rows by key. Items also have the `period` of their run.

    For children, their `run_id` stands in for that.
    """

    def __init__(self, url):
        if url.startswith("sqlite"):
            self._connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        else:
            self._connection = psycopg.connect(url, autocommit=True)
        self._tuples = dict.fromkeys(_COLUMNS, frozenset())
        vars(self).update({table: {} for table in _COLUMNS})
        self._runs_by_period, self._items_by_run = {}, defaultdict(dict)
        self.refresh(_COLUMNS)

    def close(self):
        self._connection.close()

    def run(self, job, period):
        return self._runs_by_period.get((job, period))

    def items_of(self, job, period):
        """By key. The period of enqueued items is None."""
        return self._items_by_run[job, period]

    def item(self, job, period, key):
        return self._items_by_run[job, period].get(key)

    def refresh(self, tables):
        """Read these tables again. Returns each one's changes as (old, new) rows, with None for a missing one."""
        changes = defaultdict(list, {table: self._refresh(table) for table in _COLUMNS if table in tables})
        for _, run in changes["runs"]:
            self._runs_by_period[run.job, run.period] = run
        for old, new in changes["items"]:
            if new:
                new.period = self.runs[new.run_id].period if new.run_id in self.runs else new.run_id or None
                self._items_by_run[new.job, new.period][new.key] = new
            else:
                del self._items_by_run[old.job, old.period][old.key]
        return changes

    def _refresh(self, table):
        names, rows = _COLUMNS[table].split(), getattr(self, table)
        prefix = "simulated" if table == "writes" else "cronfan"
        before = self._tuples[table]
        after = set(self._connection.execute(f"SELECT {', '.join(names)} FROM {prefix}_{table}").fetchall())
        self._tuples[table] = after
        new = {values[0]: Row(**dict(map(_field, names, values))) for values in after - before}
        changes = [(rows.get(key), new.get(key)) for key in sorted({values[0] for values in before ^ after})]
        for values in before - after:
            if values[0] not in new:
                del rows[values[0]]
        rows.update(sorted(new.items()))
        return changes


def _field(name, value):
    if isinstance(value, str) and name.endswith(("_at", "_since", "_start", "_end", "deadline")):
        value = datetime.fromisoformat(value).replace(tzinfo=UTC)
    return name, value


def describe(table, old, new):
    """One change, for the log."""
    fields = vars(new or old)
    headline = " ".join(str(fields[name]) for name in (next(iter(fields)), *_HEADLINE) if fields.get(name))
    if new is None:
        return f"{table} {headline}: deleted"
    changed = {name: value for name, value in fields.items() if (value != getattr(old, name) if old else value)}
    shown = (
        name
        for name in changed
        if name not in ("id", "run_id", "token", "due_at", "started_at", "finished_at", *_HEADLINE)
    )
    return f"{table} {headline}: {'' if old else 'new '}" + " ".join(f"{name}={changed[name]!s:.60}" for name in shown)
