"""The `cronfan` command."""

from collections.abc import Sequence

import typer

from cronfan_tools.cli import (
    amending,
    checking,
    crontab,
    erasing,
    inbox,
    reading,
    records,
    schedules,
    services,
    signalling,
    starting,
    steering,
    upcoming,
    web,
)
from cronfan_tools.cli.app_option import remember_app
from cronfan_tools.cli.failures import explained
from cronfan_tools.cli.repeated_flags import Command, Group, ServiceCommand

cli = typer.Typer(cls=Group, no_args_is_help=True, pretty_exceptions_enable=False)
cli.callback()(remember_app)
cli.command(cls=Command)(services.migrate)
for service in (services.scheduler, services.worker, services.dev, web.web):
    cli.command(cls=ServiceCommand)(service)
cli.command(cls=Command)(checking.demo)
cli.command(cls=Command)(crontab.import_crontab)
for look in (
    reading.status,
    reading.runs,
    reading.items,
    records.history,
    records.audit,
    schedules.schedules,
    checking.doctor,
    checking.health,
):
    cli.command(cls=Command, rich_help_panel="Look")(look)
cli.command("next", cls=Command, rich_help_panel="Look")(upcoming.next_times)
for act in (
    starting.run,
    starting.backfill,
    starting.enqueue,
    signalling.signal,
    steering.cancel,
    steering.pause,
    steering.resume,
):
    cli.command(cls=Command, rich_help_panel="Act")(act)
for repair in (steering.retry, amending.rescan, amending.redo, amending.approve, amending.dismiss, inbox.inbox):
    cli.command(cls=Command, rich_help_panel="Repair")(repair)
cli.command(cls=Command, rich_help_panel="Repair")(erasing.erase)


def main(arguments: Sequence[str] | None = None) -> None:
    with explained():
        cli(arguments, prog_name="cronfan")
