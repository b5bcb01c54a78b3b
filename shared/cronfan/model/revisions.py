"""A job's revision is its contract: the shapes of its payload and result, and what it follows and feeds."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

from pydantic import TypeAdapter

from cronfan.model import shapes
from cronfan.model.privacy.fields import PrivateFields
from cronfan.model.shapes import Shape

UNKNOWN = -1
"""The fingerprint of no revision. An item that has it fits no worker."""


class LinkKind(StrEnum):
    AFTER = "after"
    PAYLOAD = "payload"
    """`each`, where the follower gets the parent's payload."""
    RESULT = "result"
    """`each`, where it gets the parent's result."""


class Edge(NamedTuple):
    """A link through `each`."""

    parent: str
    follower: str
    kind: LinkKind


@dataclass(frozen=True)
class Revision:
    payload: Shape | None = None
    """Empty if the handler takes no payload, and None if nothing is known of it."""
    result: Shape | None = None
    origin: Edge | None = None
    """Without one, payloads come from a source or from `enqueue`."""
    after: tuple[str, ...] = ()
    feeds: tuple[Edge, ...] = ()
    maker: tuple[str, LinkKind] | None = None
    """With an origin: whose result or payload it gets. That is not its parent's own if the parent only passes it on."""
    private: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    """The names of the private fields in its payload and its result, if there are any."""

    @cached_property
    def private_fields(self) -> PrivateFields:
        return PrivateFields(*map(frozenset, self.private or ()))

    @cached_property
    def fingerprint(self) -> int:
        return int.from_bytes(hashlib.sha256(self.to_json().encode()).digest()[:8]) >> 1

    def to_json(self) -> str:
        return _adapter().dump_json(self).decode()

    def is_linked_as(self, stored: Collection[Edge], left: Collection[str]) -> bool:
        """`stored` are the job's links, and `left` the followers that have left the code, whose links do not count."""
        own = {*self.feeds, *filter(None, [self.origin])}
        return all(edge.follower in left for edge in own.symmetric_difference(stored))


class Stored(NamedTuple):
    revision: Revision
    current_at: datetime | None
    """When a scheduler last made it current."""


def read_revision(stored: str) -> Revision:
    return _adapter().validate_json(stored)


def why_misread(made: Stored | None, reader: Stored | None) -> str | None:
    """Why a handler must not get the payloads that were made under another revision. None if it may."""
    if made is None or reader is None:
        return "they were made for other code"
    if not has_same_origin(made.revision, reader.revision):
        return f"they hold {_in_words(made.revision)}, where the code takes {_in_words(reader.revision)}"
    # One that has never been current is the latest.
    is_later = made.current_at is None or (reader.current_at is not None and made.current_at > reader.current_at)
    if is_later and (field := lost_field(made.revision, reader.revision)) is not None:
        return f"they come from later code, and the code would lose {f'their field {field}' if field else 'values'}"
    return None


def lost_field(made: Revision, reader: Revision) -> str | None:
    return shapes.first_lost(made.payload or {}, reader.payload or {})


def has_same_origin(made: Revision, reader: Revision) -> bool:
    """When `each` takes the place of an `enqueue` by hand, an unchanged type is the evidence.

    A bare number or text is not enough of that where a result is concerned, since an id and an amount look alike.
    """
    if made.origin or made.after or reader.maker is None:
        return (made.origin, made.maker) == (reader.origin, reader.maker)
    if not made.payload or made.payload != reader.payload:
        return False
    return reader.maker[1] is LinkKind.PAYLOAD or shapes.has_fields(made.payload)


def _in_words(revision: Revision) -> str:
    if revision.origin is None or revision.maker is None:
        return "what a source or enqueue gives"
    job, kind = revision.maker
    return f"the {kind} of {job}" + ("" if job == revision.origin.parent else f", through {revision.origin.parent}")


@cache
def _adapter() -> TypeAdapter[Revision]:
    return TypeAdapter(Revision)
