"""The commands that say what happened: to one key, and at whose request."""

from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from cronfan.admin import reports
from cronfan.admin.history import DEFAULT_LIMIT
from cronfan.admin.history import history as read_history
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.options import JobArgument, Json, Limit, job_names
from cronfan_tools.cli.output import mention_more, print_json, say
from cronfan_tools.cli.reading import zone_of
from cronfan_tools.wording import filters_text

_NOTE_CHARS = 160


def history(
    job: JobArgument,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The item's key, such as a customer's id.")],
    limit: Limit = DEFAULT_LIMIT,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Say what became of one key in every period, newest first, also where it had no item."""
    loaded = ready_app(app)
    found = read_history(loaded, job, key, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif not found:
        say(f"{job} has had no period, and no item with that key.")
    else:
        from cronfan_tools import terminal

        zone, redone = zone_of(loaded, job), any(entry.generation for entry in found)
        rows = (
            (
                entry.period or "enqueued",
                terminal.state(entry.outcome, stale=entry.stale),
                entry.attempts,
                entry.generation if redone else None,
                terminal.moment(entry.finished_at, zone),
                terminal.cut(": ".join(filter(None, (entry.note, entry.error))), _NOTE_CHARS) or None,
            )
            for entry in found[:limit]
        )
        headers = ("Period", "Outcome", "Attempts", "Generation", f"Finished ({zone.key})", "Why")
        terminal.show(terminal.table(headers, rows))
    mention_more(len(found), limit)


def audit(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="Default: every job.", autocompletion=job_names)
    ] = None,
    limit: Limit = 50,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """List who ran, repaired, cancelled or paused what, newest first."""
    loaded = ready_app(app)
    found = reports.audit(loaded, job, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif not found:
        say(f"Nobody has done anything to {job or 'any job'} yet.")
    else:
        from cronfan_tools import terminal

        zone = ZoneInfo("UTC") if job is None else zone_of(loaded, job)
        rows = (
            (
                *(terminal.moment(entry.at, zone), entry.actor, entry.via, entry.action, entry.job, entry.period),
                entry.items,
                filters_text(entry.filters) or None,
            )
            for entry in found[:limit]
        )
        headers = (f"When ({zone.key})", "Who", "Via", "Action", "Job", "Period", "Items", "With")
        terminal.show(terminal.table(headers, rows))
    mention_more(len(found), limit)
