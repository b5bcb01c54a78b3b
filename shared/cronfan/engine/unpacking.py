"""Turning the rows of the inbox into items and changes, as if each were enqueued in turn, or setting them aside."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from cronfan.engine import inbox_rows, intake, renaming, signalling
from cronfan.engine.inbox_rows import Entry
from cronfan.model import enqueue_rules
from cronfan.model.definition import Definition
from cronfan.model.options import is_name
from cronfan.model.payloads import PayloadCodec
from cronfan.model.text import MAX_ERROR_CHARS, storable
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import changes, inbox
from cronfan.store.intake.changes import Change
from cronfan.store.intake.inbox import Aside
from cronfan.store.intake.inbox_columns import shown
from cronfan.store.items import inserts
from cronfan.store.items import transitions as item_transitions
from cronfan.store.jobs import definitions as jobs

BATCH = 2000
_BATCH_BYTES = 8 * 2**20


def take(tx: Tx, codec_of: Callable[[str], PayloadCodec]) -> int:
    """Use the oldest rows. Returns how many those were."""
    definitions, names = jobs.definitions(tx), renaming.look_up(tx, {})
    # After the definitions are read, so that no new row of a job goes ahead of those that waited for it.
    inbox.bring_back(tx, {*definitions, *(name for name, job in names.aliases.items() if job in definitions)})
    rows, by_job, aside = inbox.lock_oldest(tx, BATCH, _BATCH_BYTES), defaultdict(list), dict[int, Aside]()
    for row in rows:
        if row.signal is not None:
            aside |= _send_signal(tx, row)
            continue
        job = names.stored(given := shown(row.job) or "")
        by_job[job].append(row if job == given else row._replace(job=job.encode()))
    for job, its in by_job.items():
        if job in definitions or not is_name(job):
            aside |= _Unpacker(tx, job, definitions, codec_of(job)).unpack(its)
        else:
            aside |= {row.id: Aside(f"There is no job {job!r} yet, so the row waits for it", job) for row in its}
    inbox.remove(tx, [row.id for row in rows if row.id not in aside])
    inbox.set_aside(tx, aside)
    return len(rows)


def _send_signal(tx: Tx, row: inbox.Row) -> dict[int, Aside]:
    try:
        entry = inbox_rows.read_signal(row, tx.now)
        signalling.send(tx, entry.name, entry.payload, ignore=entry.ignores_conflict, sent_at=entry.sent_at)
    except ValueError as error:
        return {row.id: Aside(storable(str(error), MAX_ERROR_CHARS))}
    return {}


class _Unpacker:
    """For the rows of one job."""

    def __init__(self, tx: Tx, job: str, definitions: Mapping[str, Definition], codec: PayloadCodec) -> None:
        self._tx, self._job, self._definitions, self._codec = tx, job, definitions, codec
        self._ordered = job in definitions and definitions[job].ordered
        self._fronts = inbox.fronts(tx, job) if self._ordered else {}
        """By ordered group: the id of the rejected row that blocks it."""
        self._aside: dict[int, Aside] = {}

    def unpack(self, rows: Sequence[inbox.Row]) -> dict[int, Aside]:
        """Returns the rows that it could not use."""
        changed: dict[str, str] = {}
        new_changes, new_items = [], []
        for entry in self._read(rows):
            if entry.again:
                new_changes.append(self._change(entry))
                changed[entry.key] = entry.payload
            elif entry.key not in changed:
                new_items.append(entry)
            elif not self._codec.same(changed[entry.key], entry.payload):
                self._conflict(entry)
        for _, alike in groupby(new_items, lambda each: (each.cancelled, each.run_at, each.trace, each.revision)):
            if entries := [entry for entry in alike if not self._holds_back(entry)]:
                (self._add_cancelled if entries[0].cancelled else self._add)(entries)
        changes.add(self._tx, self._job, new_changes)
        return self._aside

    def _read(self, rows: Sequence[inbox.Row]) -> Iterator[Entry]:
        for row in rows:
            try:
                yield inbox_rows.read(row, self._definitions)
            except ValueError as error:
                self._reject(row.id, shown(row.item_group), str(error))

    def _add(self, entries: Sequence[Entry]) -> None:
        stored = inserts.add_or_find(self._tx, batch := self._batch(entries))
        conflicts, too_soon = set(intake.conflicts(self._tx, batch, stored, self._codec)), []
        for index, (entry, item) in enumerate(zip(entries, stored, strict=True)):
            # A conflict shows only once its row has been tried, together with those behind it.
            if self._holds_back(entry):
                too_soon += [item.id] if item.created else []
            elif index in conflicts:
                self._conflict(entry)
        inserts.withdraw(self._tx, self._job, too_soon)

    def _add_cancelled(self, entries: Sequence[Entry]) -> None:
        firsts: dict[str, Entry] = {}
        for entry in entries:
            firsts.setdefault(entry.key, entry)
        item_transitions.add_cancelled(self._tx, self._batch(list(firsts.values())))

    def _batch(self, entries: Sequence[Entry]) -> inserts.Batch:
        rows, first = [(entry.key, entry.payload) for entry in entries], entries[0]
        batch = inserts.Batch(self._job, rows, trace=first.trace, run_at=first.run_at, revision=first.revision)
        return inserts.with_groups(batch, [entry.group for entry in entries], self._definitions[self._job])

    def _change(self, entry: Entry) -> Change:
        due_at, created_at = entry.run_at or self._tx.now, entry.created_at or self._tx.now
        what = entry.key, entry.group, entry.payload, entry.trace
        return Change(*what, due_at, entry.revision, entry.cancelled, entry.id, created_at)

    def _holds_back(self, entry: Entry) -> bool:
        """Set the row aside if a rejected one of its ordered group is in front."""
        if blocked := (front := self._fronts.get(entry.group or "", entry.id)) < entry.id:
            self._aside[entry.id] = Aside(f"It waits behind row {front}, of its ordered group", self._job, front)
        return blocked

    def _conflict(self, entry: Entry) -> None:
        if not entry.ignores_conflict:
            self._reject(entry.id, entry.group, str(enqueue_rules.conflict(self._job, entry.key)))

    def _reject(self, row_id: int, group: str | None, reason: str) -> None:
        if self._ordered and group:
            self._fronts[group] = min(row_id, self._fronts.get(group, row_id))
            reason += ". The rest of its ordered group waits until it is retried or discarded"
        self._aside[row_id] = Aside(storable(reason, MAX_ERROR_CHARS))
