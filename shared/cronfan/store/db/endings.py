"""Who pays when a handler fails: the item, with an attempt, or nobody, because the database was at fault."""

from datetime import UTC, datetime, timedelta

from cronfan.errors import ConnectionLost
from cronfan.model.item_states import Ending
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, causes, fault_of
from cronfan.store.db.sessions import CompletionConflict

PAUSE_SECONDS = 1.0
"""How long an item waits after `ending_of` has snoozed it."""
# A handler can fill the disk by itself every time, and must still come to an end.
_LONGEST_OUTAGE = timedelta(hours=24)


def ending_of(database: Database, error: BaseException, began: float, first_attempt_at: datetime) -> Ending:
    """`began` is the monotonic time at which the call started.

    A handler can break its own connection, so interruptions are counted. A server that takes no writes would use
    up that count in moments, so the item is snoozed instead.
    """
    if isinstance(error, CompletionConflict) or Fault.OUTDATED_STATEMENT in map(fault_of, causes(error)):
        refused = True
    elif database.is_outage(error, since=began):
        refused = database.outages.last_refusal >= began
    else:
        return Ending.INTERRUPTED if isinstance(error, ConnectionLost) else Ending.FAILED
    now = database.clock() if database.clock else datetime.now(UTC)
    return Ending.SNOOZED if refused and now - first_attempt_at < _LONGEST_OUTAGE else Ending.INTERRUPTED
