"""Which kinds of item a job can be given. The rules are the same from Python, from the inbox and over HTTP."""

from collections.abc import Callable, Mapping

from cronfan.errors import UsageError
from cronfan.model import followers
from cronfan.model.definition import Definition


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
