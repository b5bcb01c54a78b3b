"""One `ctx.step`, from its name to its stored result. The caller calls the function, on a thread or on the loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cronfan.errors import InvalidItem
from cronfan.job.kept import KeptItems, kept_items
from cronfan.model.annotations import result_codec
from cronfan.model.checkpoints import CheckpointError, Kind
from cronfan.model.coroutines import refuse_unstarted
from cronfan.model.privacy.marker import private_names_in
from cronfan.model.privacy.texts import note_stored
from cronfan_worker.process.checkpoints.journal import Journal


class Step:
    def __init__(self, journal: Journal, name: str, function: Callable[..., Any]) -> None:
        self._journal, self._kept = journal, KeptItems(journal.host.database)
        with journal.binding():
            self._checkpoint = journal.reach(name, Kind.STEP)
            self._label = f"The step {self._checkpoint.name!r}"
            if not callable(function):
                raise CheckpointError(
                    f"{self._label} needs a function, not a {type(function).__name__}: write "
                    "ctx.step(name, function, argument), and not ctx.step(name, function(argument))"
                )
            # Before the function has its effect, since its annotation may be of no use.
            self._codec = result_codec(self._label, function)

    @property
    def is_stored(self) -> bool:
        return self._checkpoint.ended_at is not None

    def stored_result(self) -> Any:
        assert self._checkpoint.value is not None
        note_stored(self._checkpoint.value, self._checkpoint.private)
        with self._journal.binding():
            try:
                return self._codec.decode(self._checkpoint.value)
            except InvalidItem as error:
                raise InvalidItem(
                    f"{self._label} was stored by other code, and {error}. Let its annotation take what was stored, "
                    "or give the step a new name, which runs it again"
                ) from None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the function. If that raises, the caller goes on with `roll_back`."""
        journal, outer = self._journal, kept_items.set(self._kept)
        journal.step = self._checkpoint.name
        try:
            yield
        except BaseException as error:
            journal.host.exit_if_forked(error)
            journal.raised = error
            raise
        else:
            journal.host.exit_if_forked(None)
        finally:
            self._kept.close(failed=journal.raised is not None)
            kept_items.reset(outer)

    def roll_back(self) -> None:
        """If this fails, the step stays open, so that the item cannot be done with half of its writes."""
        if transaction := self._journal.host.transaction:
            with self._journal.host.waiting_for_lock():
                transaction.roll_back_and_go_on()
        self._journal.step = None

    def store(self, result: object) -> Any:
        """Returns the result as it reads back, which is what every later call gets."""
        with self._journal.binding():
            try:
                refuse_unstarted(result, "its function is async: use `await ctx.step_async(...)`")
                refuse_unstarted(result, "its function yields, and nothing runs that: return a list", generators=True)
                value = self._codec.encode(result)
                read_back = self._codec.decode(value)
            except Exception as error:
                raise CheckpointError(f"{self._label} has no result that can be stored: {error}") from None
            private = self._codec.private | private_names_in(result)
            note_stored(value, private)
            self._journal.store(replace(self._checkpoint, value=value, private=private), inside=self._kept)
        self._journal.step = None
        return read_back
