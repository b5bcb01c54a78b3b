"""What operators do with commands, done from Python. `by` is the name for the audit trail."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import Literal, overload

from cronfan.admin import amendments, approving, controls, erasing, repairs
from cronfan.admin.actors import actor
from cronfan.admin.amendments import Amendment, Followers
from cronfan.admin.approving import Approved, Preview
from cronfan.admin.controls import Backfill, Started
from cronfan.admin.erasing import Erasure
from cronfan.admin.repairs import Repair
from cronfan.admin.reports import Selection
from cronfan.errors import UsageError
from cronfan.job.base import JobBase, item_state
from cronfan.model.gaps import Gap
from cronfan.model.options import to_moment
from cronfan.sources import Key, key_text

Keys = Key | Iterable[Key] | None


class Operating(JobBase):
    def run(
        self, period: str | None = None, *, extra: bool = False, force: bool = False, by: str | None = None
    ) -> Started:
        """Make the run of `period`, by default the latest due one, unless it exists. An early one needs `force`."""
        return controls.run(self._app, self.name, period, extra=extra, force=force, by=actor(by))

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
        refresh: bool = False,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Repair:
        """Give dead items, or with `state` cancelled ones, new attempts. `refresh` reads their payloads again."""
        selection = self._selection(period, keys, group, error, id)
        return repairs.retry(
            self._app, selection, state=item_state(state), refresh=refresh, dry_run=dry_run, by=actor(by)
        )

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
        kill: bool = False,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Repair:
        """Cancel queued and dead items. Running ones finish and never retry, or with `running` are stopped.

        `kill` also ends the processes of handlers that do not stop.
        """
        selection = self._selection(period, keys, group, error, id)
        if selection == Selection(self.name) and state is None and not all:
            raise UsageError("Say what to cancel, with period, keys, group, error, id or state, or else all=True")
        only = None if state is None else item_state(state)
        return repairs.cancel(
            self._app, selection, state=only, running=running, kill=kill, dry_run=dry_run, by=actor(by)
        )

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
        refresh: bool | None = None,
        dry_run: bool = False,
        by: str | None = None,
    ) -> Amendment:
        """Run done items again, under new idempotency keys. Followers that are not named become stale."""
        selection = self._selection(period, keys, group, error, id, stale)
        return amendments.redo(
            self._app, selection, followers=followers, everything=all, refresh=refresh, dry_run=dry_run, by=actor(by)
        )

    def rescan(self, period: str, *, dry_run: bool = False, by: str | None = None) -> Amendment:
        """Have the scheduler read the source again, and add the keys that are new."""
        return amendments.rescan(self._app, self.name, period, dry_run=dry_run, by=actor(by))

    def dismiss(self, period: str | None = None, *, by: str | None = None) -> list[str]:
        """Accept a failed or stale run as it is. Returns the kinds of problem that this has ended."""
        return amendments.dismiss(self._app, self.name, period, by=actor(by))

    @overload
    def approve(self, period: str | None = None, *, dry_run: Literal[True], by: str | None = None) -> Preview: ...
    @overload
    def approve(self, period: str | None = None, *, dry_run: bool = False, by: str | None = None) -> Approved: ...

    def approve(self, period: str | None = None, *, dry_run: bool = False, by: str | None = None) -> Approved:
        """Let work go on that waits for approval, or for a worker that fits. `cancel` declines it.

        A dry run gives the counts, errors, results and totals of what has run so far.
        """
        if dry_run:
            return approving.preview(self._app, self.name, period)
        return approving.approve(self._app, self.name, period, by=actor(by))

    def erase(
        self, *, keys: Keys = None, group: Key | None = None, dry_run: bool = False, by: str | None = None
    ) -> Erasure:
        """Remove the payloads, results and errors of these items in every period, and of their followers."""
        return erasing.erase(self._app, self._selection(None, keys, group, None, None), dry_run=dry_run, by=actor(by))

    def _selection(
        self, period: str | None, keys: Keys, group: Key | None, error: str | None, id: int | None, stale: bool = False
    ) -> Selection:
        listed = keys if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
        texts = None if keys is None else tuple(map(key_text, listed))
        name = None if group is None else key_text(group, "group")
        return Selection(self.name, period, texts, error, item_id=id, stale=stale, group=name)
