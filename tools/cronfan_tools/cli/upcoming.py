"""`cronfan next`."""

import re
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import typer

from cronfan.admin.catalog import read_definition_of
from cronfan.errors import ConfigError, SetupError, UsageError, did_you_mean
from cronfan.model.schedules import Period, Timetable, chosen_zone
from cronfan.model.schedules.business_days import BusinessDay, holidays_passed
from cronfan.store.schema import formats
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
    """Show a schedule in words, its coming times, and why a calendar has shifted any."""
    timetable = Timetable(schedule, timezone or "UTC") if re.search(r"[\s*@]", schedule) else _of_job(app, schedule)
    try:
        zone, words = chosen_zone(timezone) if timezone else timetable.zone, timetable.describe()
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
        say(f"  {period.scheduled_at.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}{covers}{_why_moved(timetable, period)}")
    known_until = timetable.calendar.known_until if timetable.calendar else None
    if known_until and periods[-1].scheduled_at.date() > known_until:
        say(f"The calendar has no holidays after {known_until.year}, so later times go by its weekend alone.")


def _why_moved(timetable: Timetable, period: Period) -> str:
    if (calendar := timetable.calendar) is None:
        return ""
    due, unshifted = period.scheduled_at.date(), timetable.unshifted_time(period).astimezone(timetable.zone).date()
    if isinstance(timetable.schedule, BusinessDay):
        passed = holidays_passed(timetable.schedule, calendar, due)
        reasons = " and ".join(f"{day:%a %Y-%m-%d}, {calendar.why_off(day)}" for day in passed)
        return f"  shifted by {reasons}" if passed else ""
    return "" if unshifted == due else f"  shifted from {unshifted:%a %Y-%m-%d}, {calendar.why_off(unshifted)}"


def _of_job(option: str | None, job: str) -> Timetable:
    app = any_app(option)
    job = next((name for name, each in app.jobs.items() if each.definition.was == job), job)
    if job in app.jobs:
        definition = app.jobs[job].definition
    elif app.jobs:
        raise UsageError(f"There is no job {job!r}{did_you_mean(job, app.jobs)}")
    else:
        try:
            formats.check(app.database)
        except SetupError as error:
            raise UsageError(f"{job!r} is no cron string, and a job needs --app or a database. {error}") from None
        definition = read_definition_of(app, job)
    if definition.timetable is None:
        follows = f"; it runs after {' and '.join(map(repr, definition.parents))}" if definition.parents else ""
        raise UsageError(f"The job {job!r} has no schedule{follows}")
    return definition.timetable
