"""When each job's handler was last called, and for how long no call has succeeded.

Workers add to it about once a second. It decides nothing but which problems are shown.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import case, func

from cronfan.model.item_states import Ending
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import last_calls

_NOT_THE_HANDLERS_FAULT = (Ending.RETURNED, Ending.DISPLACED, Ending.STRANDED)


@dataclass
class Calls:
    """Some calls of one job's handler."""

    succeeded: bool = False
    failures: int = 0
    """Snoozes included."""

    def observe(self, ending: Ending) -> None:
        self.succeeded |= ending is Ending.DONE
        self.failures += ending is not Ending.DONE and ending not in _NOT_THE_HANDLERS_FAULT


def add(tx: Tx, calls: Mapping[str, Calls]) -> None:
    # Sorted, so that two processes lock the rows in the same order.
    for tell_something, part in groupby(sorted(calls), lambda job: calls[job] != Calls()):
        failures = {job: 0 if calls[job].succeeded else calls[job].failures for job in part}
        rows = [
            {"job": job, "called_at": tx.now, "failures": count, "failing_since": tx.now if count else None}
            for job, count in failures.items()
        ]
        tx.upsert(last_calls, rows, _merge if tell_something else lambda new: {"called_at": new.called_at})


def _merge(new: Any) -> dict[str, Any]:
    """A row without failures stands for a success."""
    c, goes_on = last_calls.c, new.failures > 0
    return {
        "called_at": new.called_at,
        "failures": case((goes_on, c.failures + new.failures), else_=0),
        "failing_since": case((goes_on, func.coalesce(c.failing_since, new.failing_since))),
    }
