"""Schedules that the app's code sets while it runs, such as one for each tenant."""

from datetime import timedelta
from typing import TypeVar

from cronfan.admin import reports
from cronfan.admin.reports import Schedule
from cronfan.errors import InvalidItem
from cronfan.job.enqueueing import Enqueueing
from cronfan.model.definition import CatchUp
from cronfan.model.options import define_schedule
from cronfan.sources import MAX_KEY_BYTES, Key, key_text
from cronfan.store.db.callers import callers_transaction
from cronfan.store.jobs import schedules

Payload = TypeVar("Payload")

# The name begins each of its items' keys.
_MAX_NAME_BYTES = MAX_KEY_BYTES - len("@2026-01-01T00:00:00Z")


class Scheduling(Enqueueing[Payload]):
    def set_schedule(
        self,
        name: Key,
        schedule: str | timedelta,
        *,
        timezone: str | None = None,
        payload: Payload | None = None,
        catch_up: CatchUp = "latest",
        session: object = None,
    ) -> None:
        """Create or replace a schedule. Each due time becomes one item, in the group of this name."""
        self._check_rules()
        timezone = self._app._default_timezone(self.name) if timezone is None else timezone
        timetable, name = define_schedule(schedule, timezone, catch_up), _name(name)
        _, stored = self._encode(name, payload)
        job = self._as_stored(lambda: self._first_use(session))
        job._store_revision(session, detached=False)
        with callers_transaction(self._app.database, session, single_row=False) as sql:
            schedules.put(sql, job.name, name, timetable, catch_up, stored, job._app.revisions[job.name].fingerprint)

    def remove_schedule(self, name: Key, *, session: object = None) -> bool:
        """Returns whether there was one. The items that it has made stay."""
        job = self._as_stored(lambda: self._first_use(session))
        with callers_transaction(self._app.database, session, single_row=False) as sql:
            return schedules.remove(sql, job.name, _name(name))

    def schedules(self) -> list[Schedule]:
        """By name."""
        return reports.schedules(self._app, self.name, reveal=True)


def _name(name: Key) -> str:
    text = key_text(name, "schedule's name")
    if len(text.encode()) > _MAX_NAME_BYTES:
        raise InvalidItem(f"a schedule's name has at most {_MAX_NAME_BYTES} bytes, but {text!r:.60} has more")
    return text
