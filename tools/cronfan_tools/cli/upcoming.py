"""`cronfan next`."""

import re
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import typer

from cronfan.admin.catalog import definition_of
from cronfan.errors import ConfigError, SetupError, UsageError, did_you_mean
from cronfan.model.schedules import Timetable, load_zone
from cronfan.store import schema
from cronfan_tools.cli.app_option import AppOption, any_app
from cronfan_tools.cli.options import Json, job_names
from cronfan_tools.cli.output import print_json, say
from cronfan_tools.dates import parse_moment


def next_times(
    schedule: Annotated[
        str, typer.Argument(metavar="JOB_OR_CRON", help="A job, or a quoted cron string.", autocompletion=job_names)
    ],
    timezone: Annotated[
        str | None, typer.Option(metavar="Z", help="A cron string's zone (UTC), or the zone to show a job's times in.")
    ] = None,
    after: Annotated[str, typer.Option("--from", metavar="T", help="List the times strictly after this.")] = "now",
    count: Annotated[int, typer.Option("--count", "--limit", min=1, max=10_000, metavar="N", help="How many.")] = 5,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Show a schedule in words, and its coming times."""
    timetable = Timetable(schedule, timezone or "UTC") if re.search(r"[\s*@]", schedule) else _of_job(app, schedule)
    try:
        zone, words = load_zone(timezone or timetable.timezone), timetable.describe()
    except ConfigError as error:
        raise UsageError(f"The {error}") from None
    start = parse_moment(after, zone, datetime.now(UTC))
    try:
        periods = list(islice(timetable.periods(start), count))
    except (OverflowError, ValueError):
        raise UsageError("Those times run past the end of the calendar; ask for fewer") from None
    if as_json:
        print_json([period.scheduled_at for period in periods])
        return
    say(words)
    for period in periods:
        covers = f"  covers {period.key}" if timetable.covers else ""
        say(f"  {period.scheduled_at.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}{covers}")


def _of_job(option: str | None, job: str) -> Timetable:
    app = any_app(option)
    if job in app.jobs:
        definition = app.jobs[job].definition
    elif app.jobs:
        raise UsageError(f"There is no job {job!r}{did_you_mean(job, app.jobs)}")
    else:
        try:
            schema.check(app.database)
        except SetupError as error:
            raise UsageError(f"{job!r} is no cron string, and a job needs --app or a database. {error}") from None
        with app.database.read() as tx:
            definition = definition_of(app, tx, job)
    if definition.timetable is None:
        follows = f"; it runs after {' and '.join(map(repr, definition.parents))}" if definition.parents else ""
        raise UsageError(f"The job {job!r} has no schedule{follows}")
    return definition.timetable
