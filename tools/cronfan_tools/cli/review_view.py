"""`cronfan approve --dry-run`, for people."""

from collections.abc import Iterator

from rich.console import RenderableType

from cronfan.admin.reviewing import Review, StageReview
from cronfan_tools import review_text
from cronfan_tools.review_text import amount, change
from cronfan_tools.terminal import cut, show, table, text

_MOST_CHARS = 200


def show_review(review: Review) -> None:
    show(text(review.reason), *(part for stage in review.stages for part in _stage(stage)), text(""))


def _stage(stage: StageReview) -> Iterator[RenderableType]:
    counts = ", ".join(f"{count:,} {state}" for state, count in vars(stage.counts).items() if count)
    yield from (text(""), text(f"{stage.job}: {counts or 'no items'}", "bold"))
    before = stage.previous_period or ""
    if stage.totals:
        partly = review_text.is_partly_compared(stage)
        rows = [
            (each.field, *map(amount, [each.total, each.comparable if partly else None, each.previous]), change(each))
            for each in stage.totals
        ]
        yield table(["Field", "Total", "Compared", before, "Change"], rows)
        yield text(review_text.basis(stage), "dim")
    if stage.errors:
        errors = [(each.count, cut(each.error, _MOST_CHARS), str(each.example_id)) for each in stage.errors]
        yield from (text(""), table(["Items", "Error", "Example id"], errors))
    if stage.results:
        results = [(each.key, _brief(each.result), _brief(each.previous)) for each in stage.results]
        yield from (text(""), table(["Key", "Result", before], results))


def _brief(value: object) -> str | None:
    written = review_text.result(value)
    return written and cut(written, _MOST_CHARS)
