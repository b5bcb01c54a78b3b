"""`cronfan schedules`: those that the app has set for a job at run time."""

from datetime import timedelta

from cronfan.admin import reports
from cronfan.model.schedules import load_zone
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.options import JobArgument, Json, Limit
from cronfan_tools.cli.output import mention_more, print_json, say


def schedules(job: JobArgument, limit: Limit = 1000, as_json: Json = False, app: AppOption = None) -> None:
    """List the schedules that `set_schedule` has given a job, by name."""
    found = reports.schedules(ready_app(app), job, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif not found:
        say(f"{job} has no run-time schedules.")
    else:
        from cronfan_tools import terminal

        def row(each: reports.Schedule) -> tuple[object, ...]:
            times = each.schedule
            when = f"every {terminal.span(times.total_seconds())}" if isinstance(times, timedelta) else times
            return (
                each.name,
                when,
                each.timezone,
                each.catch_up,
                terminal.moment(each.next_at, load_zone(each.timezone)),
            )

        terminal.show(terminal.table(("Name", "Schedule", "Zone", "Catch-up", "Next (there)"), map(row, found[:limit])))
    mention_more(len(found), limit)
