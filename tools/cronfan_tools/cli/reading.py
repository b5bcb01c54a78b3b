"""The commands that show what is stored."""

import contextlib
import sys
import time
from typing import Annotated
from zoneinfo import ZoneInfo

import typer
from sqlalchemy.exc import DBAPIError

from cronfan import App
from cronfan.admin import reports
from cronfan.admin.actors import actor
from cronfan.admin.catalog import read_definition_of
from cronfan.admin.reports import Selection
from cronfan.admin.status import status as read_status
from cronfan.errors import UsageError
from cronfan.model.item_states import ItemState
from cronfan.model.schedules import load_zone
from cronfan_tools import export, shapes
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.failures import describe
from cronfan_tools.cli.key_files import require_match
from cronfan_tools.cli.options import (
    By,
    ErrorFilter,
    GroupFilter,
    IdFilter,
    JobArgument,
    Json,
    KeyFiles,
    KeyFilter,
    Limit,
    PeriodFilter,
    StaleFilter,
    selection,
)
from cronfan_tools.cli.output import mention_more, mention_unmatched, print_json, remark, say
from cronfan_tools.tracebacks import users_first

_WATCH_SECONDS = 2


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every 2 seconds, until Ctrl-C.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if there is any problem.")] = False,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Show the leader, the workers, and each job's backlog and owed periods."""
    if watch and check:
        raise UsageError("--watch never ends, so it cannot go with --check")
    loaded = ready_app(app)
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(loaded, as_json)
        return
    current = read_status(loaded, most_groups=shapes.MOST_GROUPS)
    if as_json:
        print_json(current)
    else:
        from cronfan_tools import terminal
        from cronfan_tools.cli import status_view

        terminal.show(status_view.render(current))
    if check and current.incidents:
        raise typer.Exit(1)


def _watch(app: App, as_json: bool) -> None:
    from rich.live import Live

    from cronfan_tools import terminal
    from cronfan_tools.cli import status_view

    screen = terminal.console()
    interactive = screen.is_interactive and not as_json
    with Live(console=screen, auto_refresh=False) if interactive else contextlib.nullcontext() as live:
        while True:
            try:
                current = read_status(app, most_groups=shapes.MOST_GROUPS)
            except DBAPIError as error:
                # An outage is just when someone wants to keep watching.
                if live:
                    live.update(terminal.text(describe(error), "red"), refresh=True)
                else:
                    remark(describe(error))
            else:
                if live:
                    live.update(status_view.render(current), refresh=True)
                elif as_json:
                    print_json(current, one_line=True)
                else:
                    terminal.show(status_view.render(current), "")
            time.sleep(_WATCH_SECONDS)


def runs(
    job: JobArgument,
    skipped: Annotated[bool, typer.Option("--skipped", help="List the skipped periods instead.")] = False,
    limit: Limit = 20,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """List a job's runs, newest first."""
    loaded = ready_app(app)
    if skipped:
        _skips(loaded, job, limit, as_json)
        return
    found = reports.runs(loaded, job, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif not found:
        say(f"{job} has no runs.")
    else:
        _show_runs(found[:limit], zone_of(loaded, job))
        mention_more(len(found), limit)


def _show_runs(found: list[reports.RunReport], zone: ZoneInfo) -> None:
    from cronfan_tools import terminal

    def row(run: reports.RunReport) -> tuple[object, ...]:
        took = run.started_at and run.finished_at and terminal.span((run.finished_at - run.started_at).total_seconds())
        counts = run.counts
        return (
            *(
                run.period,
                terminal.state(run.state, stale=run.stale, dismissed=run.dismissed),
                counts.done,
                counts.total,
                counts.dead,
            ),
            *(counts.cancelled or None, terminal.moment(run.started_at, zone), took),
            f"waits for {run.blocked_by}" if run.blocked_by else run.error or ("items pruned" if run.pruned else None),
        )

    headers = ("Period", "State", "Done", "Of", "Dead", "Cancelled", f"Started ({zone.key})", "Took", "Note")
    terminal.show(terminal.table(headers, map(row, found)))
    if failed := next((run for run in found if run.traceback and not run.dismissed), None):
        heading = terminal.text(f"The source for {failed.period} raised:", "bold")
        terminal.show("", heading, terminal.block(users_first(failed.traceback or ""), 4))


def _skips(app: App, job: str, limit: int, as_json: bool) -> None:
    found = reports.skipped(app, job, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif not found:
        say(f"{job} has skipped no period.")
    else:
        from cronfan_tools import terminal

        rows = ((skip.schedule, skip.first, skip.last, skip.count, skip.reason) for skip in found[:limit])
        terminal.show(terminal.table(("Schedule", "First", "Last", "Periods", "Reason"), rows))
        mention_more(len(found), limit)


def items(
    job: JobArgument,
    period: PeriodFilter = None,
    state: Annotated[ItemState | None, typer.Option(help="Only items in this state.")] = None,
    key: KeyFilter = None,
    keys_from: KeyFiles = None,
    group: GroupFilter = None,
    error: ErrorFilter = None,
    item_id: IdFilter = None,
    stale: StaleFilter = False,
    attempts: Annotated[
        bool | None,
        typer.Option(
            "--attempts/--no-attempts",
            show_default=False,
            help="Show attempts, with tracebacks and command output. Default: only with --key or --id.",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, metavar="N", help="List at most this many. Default: 50, or all in CSV."),
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a column for each field.")] = False,
    reveal: Annotated[bool, typer.Option("--reveal", help="Show private fields. This is audited.")] = False,
    by: By = None,
    app: AppOption = None,
) -> None:
    """List a job's items, newest first, or show why one failed."""
    if as_csv and (as_json or attempts):
        raise UsageError(f"--csv cannot be combined with {'--json' if as_json else '--attempts'}")
    loaded = ready_app(app)
    chosen = selection(loaded, job, period, key, keys_from, group, error, item_id, stale)
    if reveal:
        reports.record_reveal(loaded, chosen, state, actor(by, "cli"))
    if as_csv:
        sys.stdout.buffer.writelines(export.as_csv(loaded, chosen, state, limit=limit, reveal=reveal))
        sys.stdout.buffer.flush()
    else:
        in_full = (bool(key) or item_id is not None) if attempts is None else attempts
        _show_items(loaded, chosen, state, limit or 50, in_full=in_full, as_json=as_json, reveal=reveal)
    if chosen.key:
        mention_unmatched(unmatched := reports.unmatched_keys(loaded, chosen, state=state), "item")
        if keys_from:
            require_match(chosen.key, unmatched, "item")


def _show_items(
    loaded: App, chosen: Selection, state: ItemState | None, limit: int, *, in_full: bool, as_json: bool, reveal: bool
) -> None:
    job, found = chosen.job, reports.items(loaded, chosen, state=state, limit=limit + 1, reveal=reveal)
    shown = found[:limit]
    # An item may be pruned between the two reads.
    full = [each for item in shown if (each := shapes.full_item(loaded, item.id, reveal=reveal))] if in_full else []
    if as_json:
        print_json(full if in_full else shapes.listed_items(loaded, shown))
    elif not shown:
        say(f"No item of {job} matches.")
    else:
        from cronfan_tools import terminal
        from cronfan_tools.cli import item_view

        zone = zone_of(loaded, job)
        if not in_full:
            terminal.show(item_view.as_table(shown, reports.stale_ids(loaded, shown), zone))
        for index, item in enumerate(full):
            terminal.show(*([""] if index else []), *item_view.in_full(item, zone))
    mention_more(len(found), limit)


def zone_of(app: App, job: str) -> ZoneInfo:
    return load_zone(read_definition_of(app, job).timezone)
