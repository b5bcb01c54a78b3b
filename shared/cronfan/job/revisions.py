"""The revisions of the jobs in this process's code."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Protocol

from cronfan.hooks import DEAD_HOOK, is_hook
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.model.privacy.fields import WHOLE
from cronfan.model.revisions import Edge, LinkKind, Revision
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Sql
from cronfan.store.jobs import revisions

# For so long after this process has stored a revision in an app's transaction, finding it proves no commit.
_TRANSACTION_SECONDS = 60


class _Job(Protocol):
    definition: Definition
    _handler: Handler


class Revisions(Mapping[str, Revision]):
    """By job. Each is worked out on first use, since an app that enqueues one job needs no other."""

    def __init__(self, jobs: Mapping[str, _Job]) -> None:
        self._jobs, self._made = jobs, dict[str, Revision]()
        self._origins: dict[str, Edge] = {}
        self._feeds = defaultdict[str, list[Edge]](list)
        for name, job in sorted(jobs.items()):
            if parent := job.definition.each:
                kind = LinkKind.RESULT if parent in jobs and jobs[parent].definition.result else LinkKind.PAYLOAD
                self._origins[name] = Edge(parent, name, kind)
                self._feeds[parent].append(self._origins[name])
        self._stored_in: dict[str, Database] = {}
        self._inserted_at: dict[str, float] = {}

    def __getitem__(self, name: str) -> Revision:
        if name not in self._made:
            job, links = self._jobs[name], (self._origins.get(name), tuple(sorted(self._jobs[name].definition.after)))
            shapes = job._handler.shapes(result=job.definition.result)
            private = self._private(name, LinkKind.PAYLOAD), self._private(name, LinkKind.RESULT)
            feeds = tuple(self._feeds[name])
            self._made[name] = Revision(*shapes, *links, feeds, self._maker(name), private if any(private) else None)
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def _maker(self, name: str) -> tuple[str, LinkKind] | None:
        edge, seen = self._origins.get(name), {name}
        while edge and edge.kind is LinkKind.PAYLOAD and edge.parent in self._origins and edge.parent not in seen:
            seen.add(edge.parent)
            edge = self._origins[edge.parent]
        return edge and (edge.parent, edge.kind)

    def _private(self, name: str, part: LinkKind) -> tuple[str, ...]:
        """A value that `each` passes on is private all along its way, whichever job's annotation says so."""
        if name == DEAD_HOOK and part is LinkKind.PAYLOAD:
            of_all = {each for job in self._jobs if not is_hook(job) for each in self._private(job, part)}
            return tuple(sorted({"payload" if each == WHOLE else each for each in of_all}))
        places, names = [(name, part)], set[str]()
        for job, kind in places:
            fields = self._jobs[job]._handler.private_fields(result=self._jobs[job].definition.result)
            names |= fields.payload if kind is LinkKind.PAYLOAD else fields.result
            linked = [(edge.follower, LinkKind.PAYLOAD) for edge in self._feeds[job] if edge.kind is kind]
            if kind is LinkKind.PAYLOAD and (origin := self._origins.get(job)) and origin.parent in self._jobs:
                linked.append((origin.parent, origin.kind))
            places += [place for place in linked if place not in places]
        return tuple(sorted(names))

    def is_stored(self, name: str, database: Database) -> bool:
        return self._stored_in.get(name) is database

    def store(self, name: str, database: Database, sql: Sql) -> None:
        """For an app that enqueues under a revision which no service has brought yet."""
        if revisions.add_missing(sql, name, self[name]):
            self._inserted_at[name] = time.monotonic()
        elif name not in self._inserted_at or time.monotonic() - self._inserted_at[name] > _TRANSACTION_SECONDS:
            self._stored_in[name] = database
