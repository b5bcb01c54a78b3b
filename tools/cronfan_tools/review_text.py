"""The figures of a review in words, for the command and the dashboard alike."""

from cronfan.admin.reviewing import StageReview
from cronfan.model.json_text import compact_json
from cronfan.model.totals import Total, as_decimal
from cronfan_tools.wording import counted


def amount(number: float | None) -> str | None:
    return None if number is None else f"{as_decimal(number):,f}"


def change(total: Total) -> str | None:
    """From the previous period to this one, for the keys that are in both."""
    if total.comparable is None or total.previous is None:
        return None
    now, before = as_decimal(total.comparable), as_decimal(total.previous)
    if now == before:
        return "the same"
    if not before:
        return "up from 0" if now > 0 else "down from 0"
    return f"{now / before:,.1f} times" if now / before >= 2 else f"{(now - before) / abs(before):+,.1%}"


def basis(stage: StageReview) -> str:
    """Which items the totals stand for."""
    some = f"the newest {stage.totalled:,} of " if stage.totalled < stage.counts.done else ""
    first = f"The totals are of {some}{counted(stage.counts.done, 'done item')}."
    if stage.previous_period is None:
        return f"{first} There is no earlier period to compare."
    if stage.compared == stage.totalled:
        return f"{first} Those for {stage.previous_period} are of the same keys."
    if not stage.compared:
        return f"{first} None of their keys has a result for {stage.previous_period}."
    return f"{first} Of those, {stage.compared:,} also have a result for {stage.previous_period}, and are compared."


def is_partly_compared(stage: StageReview) -> bool:
    return 0 < stage.compared < stage.totalled


def result(value: object) -> str | None:
    return None if value is None else compact_json(value)
