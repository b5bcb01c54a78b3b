"""What the dispatcher asks of a transport."""

from collections.abc import Callable, Collection, Iterable, Sequence

from cronfan.store.items.claims import Claim
from cronfan.store.items.first_items import FirstItems
from cronfan_worker.liveness import Loop

Claimer = Callable[[Sequence[int] | None], Claim]
"""Claims these items, or, given None, the oldest ones in the outbox."""


class Transport:
    """Its methods are called from the dispatcher's thread. The defaults suit a transport that holds no messages."""

    loops: Sequence[Loop] = ()
    """Those of its own threads without which no work arrives."""
    polls = False
    """Whether it finds work only if `waiting` is called. Otherwise it wakes the dispatcher."""

    @property
    def connected(self) -> bool:
        return True

    def waiting(self, besides: Collection[str]) -> Collection[str]:
        """The jobs that may have work. This ends the pause of all but those `besides`."""
        raise NotImplementedError

    def take(self, job: str, limit: int, claim: Claimer) -> Claim:
        raise NotImplementedError

    def take_first_items(self, jobs: Collection[str], claim: Callable[[], FirstItems]) -> FirstItems:
        """For a transport that `polls`."""
        raise NotImplementedError

    def finished(self, job: str, item_ids: Iterable[int], prefetch: int) -> None:
        """The outcomes of these items are committed, and the process has use for `prefetch` of the job's messages."""

    def pause(self, jobs: Collection[str]) -> None:
        """The process can start nothing of these jobs for now, so it must keep none of their work from others."""

    def close(self) -> None:
        raise NotImplementedError
