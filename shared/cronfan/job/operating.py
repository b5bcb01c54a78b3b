"""What operators do with commands, done from Python. `by` is the name for the audit trail."""

from collections.abc import Iterable
from datetime import date, datetime

from cronfan.admin import amendments, controls, repairs
from cronfan.admin.actors import actor
from cronfan.admin.amendments import Amendment, Followers
from cronfan.admin.controls import Backfill, Started
from cronfan.admin.repairs import Repair
from cronfan.admin.reports import Selection
from cronfan.errors import UsageError
from cronfan.job.base import JobBase
from cronfan.model.gaps import Gap
from cronfan.model.item_states import ItemState
from cronfan.model.options import to_moment
from cronfan.sources import Key, key_text

Keys = Key | Iterable[Key] | None


class Operating(JobBase):
    def run(self, period: str | None = None, *, extra: bool = False, by: str | None = None) -> Started:
        """Make the run of `period`, by default the latest due one, unless it exists."""
        return controls.run(self._app, self.name, period, extra=extra, by=actor(by))

    def backfill(
        self, start: datetime | date | str, end: datetime | date | str, *, dry_run: bool = False, by: str | None = None
    ) -> Backfill:
        """Make the missing runs of the past scheduled times from `start` up to, but without, `end`."""
        try:
            bounds = (
                to_moment(start, self.definition.timezone, "start"),
                to_moment(end, self.definition.timezone, "end"),
            )
        except ValueError as error:
            raise UsageError(str(error)) from None
        return controls.backfill(self._app, self.name, *bounds, dry_run=dry_run, by=actor(by))

    def pause(self, *, by: str | None = None) -> None:
        """Stop claims, fan-out and new runs. Running items finish."""
        controls.pause(self._app, self.name, by=actor(by))

    def resume(self, *, skip_missed: bool = False, dry_run: bool = False, by: str | None = None) -> Gap | None:
        """Returns the periods that fell due meanwhile."""
        return controls.resume(self._app, self.name, skip_missed=skip_missed, dry_run=dry_run, by=actor(by))

    def retry(
        self,
        period: str | None = None,
        *,
        keys: Keys = None,
        group: Key | None = None,
        error: str | None = None,
        id: int | None = None,
        state: str = "dead",
        dry_run: bool = False,
        by: str | None = None,
    ) -> Repair:
        """Give dead items, or with `state` cancelled ones, a fresh set of attempts."""
        selection = self._selection(period, keys, group, error, id)
        return repairs.retry(self._app, selection, state=_state(state), dry_run=dry_run, by=actor(by))

    def cancel(
        self,
        period: str | None = None,
        *,
        keys: Keys = None,
        group: Key | None = None,
        error: str | None = None,
        id: int | None = None,
        state: str | None = None,
        all: bool = False,
        running: bool = False,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Repair:
        """Cancel queued and dead items. Running ones finish and never retry, or with `running` are stopped."""
        selection = self._selection(period, keys, group, error, id)
        if selection == Selection(self.name) and state is None and not all:
            raise UsageError("Say what to cancel, with period, keys, group, error, id or state, or else all=True")
        only = None if state is None else _state(state)
        return repairs.cancel(self._app, selection, state=only, running=running, dry_run=dry_run, by=actor(by))

    def redo(
        self,
        period: str | None = None,
        *,
        keys: Keys = None,
        group: Key | None = None,
        error: str | None = None,
        id: int | None = None,
        stale: bool = False,
        all: bool = False,
        followers: Followers = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Amendment:
        """Run done items again, under new idempotency keys. Followers that are not named become stale."""
        selection = self._selection(period, keys, group, error, id, stale)
        return amendments.redo(self._app, selection, followers=followers, everything=all, dry_run=dry_run, by=actor(by))

    def rescan(self, period: str, *, dry_run: bool = False, by: str | None = None) -> Amendment:
        """Have the scheduler read the source again, and add the keys that are new."""
        return amendments.rescan(self._app, self.name, period, dry_run=dry_run, by=actor(by))

    def dismiss(self, period: str | None = None, *, by: str | None = None) -> list[str]:
        """Accept a failed or stale run as it is. Returns the kinds of problem that this has ended."""
        return amendments.dismiss(self._app, self.name, period, by=actor(by))

    def _selection(
        self, period: str | None, keys: Keys, group: Key | None, error: str | None, id: int | None, stale: bool = False
    ) -> Selection:
        listed = keys if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
        texts = None if keys is None else tuple(map(key_text, listed))
        name = None if group is None else key_text(group, "group")
        return Selection(self.name, period, texts, error, item_id=id, stale=stale, group=name)


def _state(state: str) -> ItemState:
    if state not in list(ItemState):
        raise UsageError(f"An item is {', '.join(ItemState)}, but never {state!r}")
    return ItemState(state)
