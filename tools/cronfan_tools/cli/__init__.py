"""The `cronfan` command."""

from collections.abc import Sequence

import typer

from cronfan_tools.cli import checking, crontab, reading, services, starting, steering, upcoming, web
from cronfan_tools.cli.app_option import remember_app
from cronfan_tools.cli.failures import explained

cli = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
cli.callback()(remember_app)
for command in (services.migrate, services.scheduler, services.worker, services.dev, web.web):
    cli.command()(command)
cli.command()(checking.demo)
cli.command()(crontab.import_crontab)
for look in (reading.status, reading.runs, reading.items, checking.doctor, checking.health):
    cli.command(rich_help_panel="Look")(look)
cli.command("next", rich_help_panel="Look")(upcoming.next_times)
for start in (starting.run, starting.backfill, starting.enqueue):
    cli.command(rich_help_panel="Act")(start)
for steer in (steering.retry, steering.cancel, steering.pause, steering.resume):
    cli.command(rich_help_panel="Act")(steer)


def main(arguments: Sequence[str] | None = None) -> None:
    with explained():
        cli(arguments, prog_name="cronfan")
