"""When each job's handler was last called, and for how long no call has succeeded.

Workers add to it about once a second. It decides nothing but which problems are shown.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Integer, bindparam, case, func

from cronfan.model.item_states import Ending
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import activity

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
    if not calls:
        return
    c = activity.c
    tx.insert_missing(activity, [{"job": job} for job in sorted(calls)])
    # Sorted, so that two processes lock the rows in the same order.
    rows = [{"of_job": job, "good": int(its.succeeded), "bad": its.failures} for job, its in sorted(calls.items())]
    good, bad = bindparam("good", type_=Integer) > 0, bindparam("bad", type_=Integer)
    since = case((good, None), (bad > 0, func.coalesce(c.failing_since, tx.now_sql)), else_=c.failing_since)
    update = activity.update().where(c.job == bindparam("of_job"))
    update = update.values(called_at=tx.now_sql, failures=case((good, 0), else_=c.failures + bad), failing_since=since)
    tx.execute(update, rows)
