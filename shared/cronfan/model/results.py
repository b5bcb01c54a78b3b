"""What `ctx.results` and `scan.results` need of a job, which lets a type checker see the type of its results."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

from cronfan.model.schedules import Period

Result = TypeVar("Result", covariant=True)


class KeepsResults(Protocol[Result]):
    def _results(
        self, period: Period | None, reader: str, key: object = None, group: object = None
    ) -> Iterator[tuple[str, Result]]: ...
