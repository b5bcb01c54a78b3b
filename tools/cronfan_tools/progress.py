"""The progress of runs: live bars on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from typing import Self

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from cronfan.admin.reports import RunReport
from cronfan.model.run_states import RunState
from cronfan_tools import terminal

FINISHED = (RunState.SUCCEEDED, RunState.FAILED, RunState.CANCELLED)
_SECONDS_BETWEEN_LINES = 5


class RunProgress:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = terminal.console(stderr=stderr)
        interactive = self._console.is_interactive and self._console.file.isatty()
        self._live = Live(console=self._console, auto_refresh=False) if interactive else None
        self._printed: dict[str, tuple[str, RunState, float]] = {}

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, line: str) -> None:
        self._console.print(terminal.text(line, "yellow"))

    def update(self, runs: Sequence[RunReport]) -> None:
        if self._live:
            self._live.update(_bars(runs), refresh=True)
            return
        for run in runs:
            line, now = f"  {run.period}  {run.state}  {_detail(run)}".rstrip(), time.monotonic()
            last_line, last_state, last_time = self._printed.get(run.period, ("", None, 0.0))
            if line != last_line and (run.state != last_state or now - last_time >= _SECONDS_BETWEEN_LINES):
                self._console.print(terminal.text(line))
                self._printed[run.period] = line, run.state, now


def _bars(runs: Sequence[RunReport]) -> Table:
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for run in runs:
        counts = run.counts
        ended = counts.total - counts.queued - counts.running
        bar = ProgressBar(
            total=counts.total or 1,
            completed=ended if counts.total else int(run.state in FINISHED),
            width=24,
            complete_style="cyan",
            finished_style="red" if counts.dead or run.state is RunState.FAILED else "green",
        )
        grid.add_row(terminal.text(run.period), bar, terminal.state(run.state), terminal.text(_detail(run)))
    return grid


def _detail(run: RunReport) -> str:
    if run.state is RunState.PENDING:
        return f"waits for {run.blocked_by}" if run.blocked_by else ""
    return terminal.tally(run.counts)
