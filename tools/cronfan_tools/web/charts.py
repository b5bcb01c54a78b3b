"""A job's bar charts. They are drawn from the workers' tallies and from runs, never from items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from cronfan.admin.reports import RunReport
from cronfan.store.reports.throughput import Tally, minute_of
from cronfan_tools.web.wording import span


@dataclass(frozen=True)
class Bar:
    good: float
    bad: float
    label: str


@dataclass(frozen=True)
class Chart:
    title: str
    summary: str
    bars: list[Bar]
    """Oldest first."""
    ends: tuple[str, str]
    """The labels under the first and the last bar."""
    in_words: Callable[[float], str]
    """Gives a height with its unit, for the scale."""

    @property
    def top(self) -> float:
        return max((bar.good + bar.bad for bar in self.bars), default=0)


def of_items(tallies: Mapping[int, Tally], now: datetime) -> list[Chart]:
    return [_of_items("Last hour", tallies, now, 60, 1), _of_items("Last day", tallies, now, 48, 30)]


def of_runs(runs: Sequence[RunReport]) -> Chart:
    """`runs` has the newest first."""
    timed = [(run, run.working_seconds) for run in runs[::-1] if run.working_seconds is not None]
    bars = []
    for run, took in timed:
        label = f"{run.period}: {run.state}, {span(took)}"
        bars.append(Bar(took, 0, label) if run.state == "succeeded" else Bar(0, took, label))
    if not timed:
        return Chart("Working time of runs", "No run has finished", [], ("", ""), span)
    summary = f"Last {span(timed[-1][1])}, longest {span(max(took for _, took in timed))}"
    return Chart(
        "Working time of runs", summary, bars, (timed[0][0].period if timed[1:] else "", timed[-1][0].period), span
    )


def _of_items(title: str, tallies: Mapping[int, Tally], now: datetime, count: int, minutes: int) -> Chart:
    sums = [Tally() for _ in range(count)]
    for minute, tally in tallies.items():
        if (back := max(minute_of(now) - minute, 0) // minutes) < count:
            sums[back].done += tally.done
            sums[back].failed += tally.failed
    bars = [
        Bar(each.done, each.failed, f"{span(back * minutes * 60) + ' ago' if back else 'Now'}: {_in_words(each)}")
        for back, each in enumerate(sums)
    ]
    total = Tally(sum(each.done for each in sums), sum(each.failed for each in sums))
    return Chart(
        title,
        _in_words(total),
        bars[::-1],
        (f"{span(count * minutes * 60)} ago", "now"),
        lambda height: f"{height:,.0f} in {span(minutes * 60)}",
    )


def _in_words(tally: Tally) -> str:
    return f"{tally.done:,} done, {tally.failed:,} failed"
