"""The `cronfan` command."""

import sys

import typer
from sqlalchemy.exc import DBAPIError

from cronfan.errors import CronfanError, InvalidItem, UsageError
from cronfan.text import printable, redact
from cronfan_tools.cli import services
from cronfan_tools.cli.app_option import remember_app

cli = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
cli.callback()(remember_app)
for command in (services.migrate, services.scheduler, services.worker, services.dev):
    cli.command()(command)


def main() -> None:
    try:
        cli(prog_name="cronfan")
    except (CronfanError, DBAPIError) as error:
        message = f"The database says: {error.orig}" if isinstance(error, DBAPIError) else str(error)
        print(f"Error: {printable(redact(message.strip()), keep=chr(10) + chr(9))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | InvalidItem) else 1)
