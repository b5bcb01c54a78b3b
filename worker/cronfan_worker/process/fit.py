"""Which jobs and items a worker process's code fits. It remembers enough that a usual claim costs nothing more."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cronfan.engine import fitting
from cronfan.model import revisions
from cronfan.model.revisions import Revision
from cronfan.store.db.database import Database
from cronfan.store.items.claims import Claimed
from cronfan.store.jobs import links
from cronfan.store.jobs import revisions as stored_revisions
from cronfan.store.jobs.links import Link

_NO_WIRING = -1


class Wiring(NamedTuple):
    """What a job's stored links meant for this code when they were last read."""

    stored: int = 0
    agrees: bool = True
    feeds: tuple[Link, ...] = ()

    @property
    def for_claim(self) -> int:
        return self.stored if self.agrees else _NO_WIRING


class Fit:
    def __init__(self, database: Database, coded: Mapping[str, Revision]) -> None:
        self._database, self._coded = database, coded
        self._wirings: dict[str, Wiring] = {}
        self._readable: set[tuple[str, int]] = set()

    def wiring(self, job: str) -> Wiring:
        if job not in self._wirings:
            own = self._coded[job]
            self._wirings[job] = self.read_wiring(job) if own.origin or own.feeds else Wiring()
        return self._wirings[job]

    def read_wiring(self, job: str) -> Wiring:
        with self._database.read() as tx:
            # In this order, a change in between leaves a value that the next claim finds outdated.
            stored = links.wiring(tx, job)
            its = [link for link in (*links.to_follower(tx, job), *links.from_parent(tx, job)) if link.each]
        feeds = tuple(self._as_coded(link) for link in its if link.parent == job)
        self._wirings[job] = Wiring(stored, fitting.agrees(self._coded[job], its), feeds)
        return self._wirings[job]

    def misfits(self, job: str, items: Sequence[Claimed]) -> list[Claimed]:
        """Those whose payloads the job's handler would misread."""
        own = self._coded[job]
        others = {item.revision for item in items} - {None, own.fingerprint}
        if not (unsure := {each for each in others if each and (job, each) not in self._readable}):
            return []
        with self._database.read() as tx:
            stored = stored_revisions.of_jobs(tx, [job])
        reader, misread = stored.get((job, own.fingerprint), revisions.Stored(own, None)), set()
        for fingerprint in unsure:
            if revisions.why_misread(made := stored.get((job, fingerprint)), reader):
                misread.add(fingerprint)
            elif made and revisions.lost_field(made.revision, own) is None:
                # Otherwise the answer depends on which revision is later, and a deploy can change that.
                self._readable.add((job, fingerprint))
        return [item for item in items if item.revision in misread]

    def _as_coded(self, link: Link) -> Link:
        """The follower's items are made under this code's revision of it, if that has the link."""
        follower = self._coded.get(link.follower)
        return replace(link, revision=follower.fingerprint) if follower and follower.origin == link.edge else link
