"""One call's way through its item's checkpoints, and the rules that every kind of checkpoint obeys."""

import os
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

from cronfan.errors import ConnectionLost, InvalidItem, UsageError
from cronfan.job.kept import KeptItems
from cronfan.model.checkpoints import MOST_CHECKPOINTS, CallEnded, Checkpoint, CheckpointError, Kind, Wait
from cronfan.sources import key_text
from cronfan.store.db.transaction import Tx
from cronfan.store.items import checkpoints
from cronfan_worker.process.checkpoints import writer
from cronfan_worker.process.checkpoints.writer import Host
from cronfan_worker.process.tasks import Task


class Journal:
    def __init__(self, host: Host, task: Task) -> None:
        self.host, self.task = host, task
        self.step: str | None = None
        """The name of the step whose function is running."""
        self.raised: BaseException | None = None
        """What a step's function raised. The handler may deal with that, but reaches no further checkpoint."""
        self._ending: BaseException | None = None
        """How the call ends, whatever the handler catches."""
        self._reached: set[str] = set()
        self._closed, self._pid = False, os.getpid()

    @cached_property
    def stored(self) -> dict[str, Checkpoint]:
        """As they were when the call began."""
        with self.host.database.read() as tx:
            return {each.name: each for each in checkpoints.of_item(tx, self.task.item.id, self.task.item.generation)}

    @contextmanager
    def binding(self) -> Iterator[None]:
        """Around cronfan's own work. An error in it ends the call, since the handler would go on from wrong facts."""
        if self._closed or os.getpid() != self._pid:
            raise UsageError("A checkpoint cannot be reached after its handler has returned, or in a forked process")
        if stopped := self._ending or self.raised:
            raise stopped
        try:
            yield
        except CancelledError as error:
            self.raised = error
            raise
        except BaseException as error:
            self._ending = error
            raise

    def reach(self, name: object, kind: Kind) -> Checkpoint:
        """The stored checkpoint, or a new one that is not stored yet."""
        name = self._checked(name, kind)
        self._reached.add(name)
        if (found := self.stored.get(name)) is None:
            if (number := len(self._reached.union(self.stored))) > MOST_CHECKPOINTS:
                raise CheckpointError(
                    f"{name!r} would be more than the {MOST_CHECKPOINTS:,} checkpoints that an item can have. "
                    "Hand the work to children with ctx.gather, or enqueue an item that goes on"
                )
            return Checkpoint(name, kind, number)
        if found.kind is not kind:
            raise CheckpointError(
                f"{name!r} is stored as a ctx.{found.kind}, and is now a ctx.{kind}. Give that a name of its own"
            )
        self.host.kept.forget(found.enqueued)
        return found

    def store(self, checkpoint: Checkpoint, *, ends: bool = True, inside: KeptItems | None = None) -> None:
        """With the handler's open transaction, its enqueues so far, and those made `inside` a step."""
        task, kept = self.task, self.host.kept.take()
        checkpoint = replace(checkpoint, enqueued=(*checkpoint.enqueued, *kept.jobs()))

        def write(tx: Tx) -> bool:
            # First, since an item of a period locks its run, and runs are locked before items.
            for enqueues in filter(None, (kept, inside)):
                enqueues.store(tx)
            return checkpoints.put(tx, task.claim, task.item.generation, checkpoint, ends=ends)

        if not writer.commit(self.host, write, once=checkpoint.began_at is None and not kept and not inside):
            raise CallEnded
        task.item, self.host.ctx.attempt = task.item._replace(attempts=0), 1
        if ends and task.origin.replays:
            task.replay = True
            raise CallEnded

    def suspend(self, checkpoint: Checkpoint, wait: Wait) -> NoReturn:
        """The checkpoint commits before the outcome does, which `engine.waking` relies on."""
        if checkpoint.began_at is None or checkpoint != self.stored[checkpoint.name] or self.host.kept:
            self.store(checkpoint, ends=False)
        raise CallEnded(wait)

    def verdict(self, failure: BaseException | None) -> BaseException | None:
        """What counts as the call's failure, given what the handler raised."""
        self._closed, ending = True, self._ending
        if isinstance(ending, CallEnded) and ending.wait and not _is_only(failure, ending):
            ending = failure or CheckpointError(
                f"The handler went on after ctx.{ending.wait.kind} had ended its call, to wait for "
                f"{ending.wait.subject!r}. Catch Exception, never BaseException, and do not return from `finally`"
            )
        elif isinstance(failure, ConnectionLost) and ending is not None:
            ending = failure
        elif ending is None and failure is None and self.step is not None:
            ending = CheckpointError(f"The handler returned while its step {self.step!r} was running: await the step")
        if ending is not None:
            self._ending = ending
            self.host.kept.drop()
        return ending or failure

    def _checked(self, name: object, kind: Kind) -> str:
        try:
            name = key_text(name, "checkpoint's name")
        except InvalidItem as error:
            raise CheckpointError(f"ctx.{kind}: {error}") from None
        call, transaction = f"ctx.{kind}({name!r})", self.host.transaction
        if self.step is not None:
            raise CheckpointError(f"{call} was called during the step {self.step!r}. Move it out, behind that step")
        if name in self._reached:
            raise CheckpointError(f"{call} repeats a name. Each checkpoint needs its own: in a loop, add the element")
        if transaction.is_nested() if transaction else self.host.app._in_transaction():
            raise CheckpointError(f"{call} commits, so it cannot be inside a savepoint or an atomic block")
        if transaction and transaction.has_writes():
            raise CheckpointError(
                f"The handler wrote to the database outside a step, and then came to {call}. A replay would repeat "
                "or lose that write, so it was rolled back. Move it into a ctx.step, or behind the last checkpoint"
            )
        return name


def _is_only(failure: BaseException | None, ending: BaseException) -> bool:
    """A task group wraps what it raises."""
    if isinstance(failure, BaseExceptionGroup):
        return all(_is_only(each, ending) for each in failure.exceptions)
    return failure is ending
