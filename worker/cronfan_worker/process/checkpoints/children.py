"""One `ctx.gather`: storing the children, waiting for them, and reading their results."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Self

from cronfan import Item, Job, Period
from cronfan.engine import intake
from cronfan.errors import InvalidItem, Snooze, UsageError
from cronfan.model.checkpoints import MOST_LEVELS, CallEnded, CheckpointError, ChildCancelled, Kind, Wait
from cronfan.model.item_states import ERASED, ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.items import checkpoints, gathers, results
from cronfan.store.items import query as items
from cronfan.store.items.gathers import Gather
from cronfan.store.items.query import Filter
from cronfan_worker.process.checkpoints import writer
from cronfan_worker.process.checkpoints.journal import Journal

PAGE_ITEMS = 1000
# A parent looks again by itself after this long, in case a restore has made the database forget to wake it.
_LONGEST_WAIT = timedelta(days=1)
_FIRST_PAGE, _PAGE_CHARS = 32, 4_000_000


class Children:
    """`key_prefix` gives the idempotency key of a checkpoint's name."""

    def __init__(
        self, journal: Journal, name: str, job: object, period: Period | None, key_prefix: Callable[[str], str]
    ) -> None:
        self._journal, item = journal, journal.task.item
        self._checkpoint = journal.reach(name, Kind.GATHER)
        name, self._label = self._checkpoint.name, f"ctx.gather({self._checkpoint.name!r})"
        self._job, self._count = self._own(job), 0
        with journal.host.database.read() as tx:
            found = gathers.of_parent(tx, item.id, item.generation, name)
        self._is_resumed = bool(found)
        self._gather = found[0] if found else self._new(name, period, key_prefix(name))
        if self._gather.job != self._job.name:
            raise CheckpointError(
                f"{self._label} has children of {self._gather.job}, and now names {self._job.name}. "
                "Give it a name of its own"
            )

    @property
    def are_stored(self) -> bool:
        return self._checkpoint.value is not None

    def store_page(self, page: list[Any]) -> None:
        """A page that an earlier call has stored is a quiet repeat."""
        try:
            listed = [self._as_item(each, place) for place, each in enumerate(page, self._count)]
            batch = self._job._batch(listed)
            # What has no key of its own goes by its place, so another payload there means that the order has changed.
            lenient = self._is_resumed and all(isinstance(each, Item) for each in page)
            added: list[Gather] = []

            def write(tx: Tx) -> bool:
                if not checkpoints.hold(tx, self._journal.task.claim):
                    return False
                added.append(gather := self._gather if self._gather.id else gathers.add(tx, self._gather))
                intake.add(tx, replace(batch, run_id=gather.run_id), None if lenient else self._job._handler.codec)
                return True

            if not writer.write_beside(self._journal.host, write):
                raise CallEnded
        except (InvalidItem, UsageError) as error:
            raise CheckpointError(f"{self._label}: {error}") from None
        self._gather, self._count = added[-1], self._count + len(page)

    def wait(self) -> None:
        """Once every page is stored. It returns only if all children have ended."""
        journal, gather, checkpoint = self._journal, self._gather, self._checkpoint
        hold = partial(checkpoints.hold, claim=journal.task.claim)
        # Pages that joined the handler's transaction commit here, and can then be counted.
        if not self.are_stored and gather.id and not writer.commit(journal.host, hold):
            raise CallEnded
        with journal.host.database.survey() as tx:
            now, has_ended = tx.now, not gather.id or bool(gathers.ended(tx, [gather.id]))
            if not self.are_stored:
                checkpoint = replace(checkpoint, value=str(gathers.size(tx, gather) if gather.id else 0))
        if not has_ended:
            journal.suspend(checkpoint, Wait(Kind.GATHER, checkpoint.name, now + _LONGEST_WAIT, gather.id))
        self._checkpoint = checkpoint

    def cancelled(self) -> int:
        with self._journal.host.database.survey() as tx:
            return items.count(tx, Filter(self._job.name, self._gather.run_id), [ItemState.CANCELLED])

    def refusal(self, cancelled: int) -> ChildCancelled:
        return ChildCancelled(
            f"{self._label}: {cancelled:,} of its children in {self._job.name} {'was' if cancelled == 1 else 'were'} "
            "cancelled. Retry them and then this item, or pass skip_cancelled=True"
        )

    def results(self, cancelled: int) -> "Results":
        if self._checkpoint.ended_at is None:
            self._journal.store(self._checkpoint)
        return Results(self._journal, self._job, self._gather.run_id, int(self._checkpoint.value or 0) - cancelled)

    def _own(self, job: object) -> Job[Any]:
        """The job under its stored name."""
        app = self._journal.host.app
        if not isinstance(job, Job):
            raise CheckpointError(f"{self._label} takes a job, not {job!r:.60}")
        own = app.jobs.get(app._names.stored(job.name))
        if own is None or own._handler is not job._handler:
            raise CheckpointError(f"{self._label}: the job {job.name!r} belongs to another app")
        return own

    def _new(self, name: str, period: Period | None, key_prefix: str) -> Gather:
        task, job = self._journal.task, self._job
        above = task.origin.gather.ancestors if task.origin.gather else ()
        ancestors = [*above, None if task.item.group is None else task.origin.job.name]
        if len(ancestors) > MOST_LEVELS:
            raise CheckpointError(f"{self._label} would make more than {MOST_LEVELS} levels of children")
        if job.definition.per_group and job.name in ancestors:
            raise CheckpointError(
                f"{self._label}: {job.name} has a limit per group, and this item or an ancestor is in one of its "
                "groups, so the children could wait for it for ever. Gather into another job"
            )
        return Gather(0, task.item.id, task.item.generation, name, job.name, period, key_prefix, ancestors)

    def _as_item(self, given: object, place: int) -> Item:
        item = given if isinstance(given, Item) else Item(place, given)
        group = self._journal.task.item.group
        inherits = item.group is None and group is not None and not self._job.definition.batch
        return replace(item, group=group) if inherits else item


class Results:
    """Keys and results, but for those that are null. No connection is held between pages."""

    def __init__(self, journal: Journal, job: Job[Any], run_id: int, expected: int) -> None:
        self._journal, self._job, self._run_id = journal, job, run_id
        self._left, self._more = expected, job.definition.result and expected > 0
        self._after, self._size = 0, _FIRST_PAGE
        self._page: deque[tuple[str, str]] = deque()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> tuple[str, Any]:
        self._fill()
        if not self._page:
            raise StopIteration
        key, result = self._page.popleft()
        return key, self._job._handler.result_codec.decode(result)

    async def __anext__(self) -> tuple[str, Any]:
        if not self._page:
            await self._journal.host.app._off_loop(self._fill)
        if not self._page:
            raise StopAsyncIteration
        return next(self)

    def _fill(self) -> None:
        # To the end, and not to the count: a cancelled child that is retried meanwhile would push out the last one.
        while self._more and not self._page:
            with self._journal.host.database.read() as tx:
                page = results.page(tx, self._job.name, self._run_id, None, self._after, self._size)
            if not page and self._left <= 0:
                self._more = False
                return
            if not page:
                # A child is being redone. The next call waits for it, and no total is short.
                with self._journal.binding():
                    raise Snooze(0)
            for _, key, result in page:
                if result == ERASED:
                    raise CheckpointError(
                        f"The child {key!r} of {self._job.name} has been erased, so a total would be short. Cancel "
                        "this item. `again` or a new key makes new children"
                    )
                if result is None:
                    raise UsageError(
                        f"The child {key!r} of {self._job.name} ran without result=True; `cronfan redo` gives it one"
                    )
            self._page.extend((key, result) for _, key, result in page if result and result != "null")
            largest = max(len(result or "") for _, _, result in page)
            self._left, self._after = self._left - len(page), page[-1][0]
            self._size = max(1, min(4 * self._size, PAGE_ITEMS, _PAGE_CHARS // largest))
