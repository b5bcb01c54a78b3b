"""Periods as people type them."""

from typing import overload

from cronfan import App
from cronfan.admin.catalog import definition_of
from cronfan.model.schedules.periods import covered_period
from cronfan.model.text import utc_text
from cronfan.sources import key_text
from cronfan.store.runs import query as runs
from cronfan_tools.dates import parse_moment, precision


@overload
def period_key(app: App, job: str, typed: str) -> str: ...
@overload
def period_key(app: App, job: str, typed: None) -> None: ...
def period_key(app: App, job: str, typed: str | None) -> str | None:
    """The key of a period that may be typed as a date, like `March 2026`. Anything else is passed on as it is."""
    if typed is None:
        return None
    stored = app._stored(job)
    job = stored._names.stored(job)
    with app.database.read() as tx:
        definition, now = definition_of(stored, tx, job), tx.now
        if runs.find(tx, job, key_text(typed, "period")):
            return typed
    if definition.timetable is None:
        return period_key(app, definition.parents[0], typed) if definition.parents else typed
    zone, covers, named = definition.timetable.zone, definition.timetable.covers, precision(typed)
    if covers is None:
        return utc_text(parse_moment(typed, zone, now)) if named == "time" else typed
    unit = covers.partition("_")[2]
    # A month does not name one day of a daily job, nor a day one month.
    if named != ("time" if unit == "hour" else unit):
        return typed
    moment = parse_moment(typed, zone, now)
    period = covered_period(f"current_{unit}", moment, zone)  # type: ignore[arg-type]
    return period.key if period.start.timestamp() == moment.timestamp() else typed
