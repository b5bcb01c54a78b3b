"""Which kinds of item a job can be given. The rules are the same from Python, from the inbox and over HTTP."""

from collections.abc import Callable, Mapping
from typing import Literal

from cronfan.errors import KeyConflict, UsageError
from cronfan.model import followers
from cronfan.model.definition import Definition

OnConflict = Literal["error", "ignore"]
"""What a known key with another payload does: raise KeyConflict, or leave the first payload in place."""


def ignores_conflicts(on_conflict: object, *, again: bool = False) -> bool:
    if on_conflict not in ("error", "ignore"):
        raise UsageError(f"on_conflict must be 'error' or 'ignore', not {on_conflict!r:.60}")
    if again and on_conflict == "ignore":
        raise UsageError("again takes the new payload and 'ignore' keeps the first: give one of them")
    return on_conflict == "ignore"


def conflict(job: str, key: str) -> KeyConflict:
    """It shows neither payload, since an error's text reaches logs."""
    return KeyConflict(
        f"job {job!r}: the key {key!r} already has another payload. Give new work a key of its own, "
        "or set on_conflict to 'ignore' to keep the first"
    )


def check(
    job: str,
    definition: Definition,
    all_definitions: Callable[[], Mapping[str, Definition]],
    *,
    delayed: bool = False,
    again: bool = False,
    grouped: bool = False,
) -> None:
    if definition.each:
        raise UsageError(f"The job {job!r} gets its items from {definition.each!r}, through each; enqueue there")
    if definition.ordered and (delayed or again):
        raise UsageError(f"job {job!r} is ordered, so it takes no delay, run_at or again")
    if grouped and definition.batch:
        raise UsageError(f"job {job!r} has batch, so its items take no group")
    if again:
        definitions = all_definitions()
        for name in followers.fed_by([job], definitions):
            if definitions[name].ordered:
                raise UsageError(f"job {job!r} takes no again, since its follower {name!r} is ordered")
