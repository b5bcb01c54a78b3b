"""`cronfan import-crontab`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from tzlocal import get_localzone_name

from cronfan.errors import ConfigError, CronfanError, UsageError
from cronfan.model.schedules import load_zone
from cronfan.model.text import printable, redact
from cronfan_tools.crontab import read_crontab, write_module

_JSON_KEYS = ("line", "schedule", "timezone", "user", "command", "stdin", "env", "notes")


def import_crontab(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The crontab, or - for standard input.")],
    line: Annotated[int | None, typer.Option(min=1, metavar="N", help="Import only the job on this line.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the jobs as JSON, not as a module.")] = False,
    user_column: Annotated[
        bool | None,
        typer.Option(
            "--user-column/--no-user-column", help="Whether a user stands before each command. Default: detect it."
        ),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For lines that have no zone. Default: this machine's.")
    ] = None,
) -> None:
    """Print a jobs module that does what a crontab does. No command is run."""
    if timezone is not None:
        try:
            load_zone(timezone)
        except ConfigError as error:
            raise UsageError(f"--{error}") from None
    crontab = read_crontab(_read(file), user_column=user_column, timezone=timezone)
    if line is not None:
        crontab = crontab.only(line)

    if as_json:
        output = json.dumps([{key: getattr(entry, key) for key in _JSON_KEYS} for entry in crontab.entries], indent=2)
        output += "\n"
    else:
        needs_zone = any(entry.timezone is None for entry in crontab.entries)
        output = write_module(crontab, _machine_zone() if needs_zone else "UTC")
    # Python reads source as UTF-8, whatever the locale of the shell that redirects this.
    typer.echo(output.encode(), nl=False)

    for warning in crontab.warnings:
        _tell(f"Warning: {warning}")
    for each in crontab.left_out:
        _tell(f"{'Error' if each.broken else 'Warning'}: line {each.line} is not imported: {each.reason}")
    if not crontab.entries and not crontab.left_out:
        _tell("Warning: the crontab has no jobs")
    if any(each.broken for each in crontab.left_out):
        raise typer.Exit(1)


def _read(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise CronfanError(f"Cannot read {file}: {error.strerror}") from None


def _machine_zone() -> str:
    try:
        return load_zone(get_localzone_name() or "UTC").key
    except (LookupError, ValueError, OSError):
        raise UsageError("This machine's time zone has no IANA name. Name cron's zone with --timezone") from None


def _tell(message: str) -> None:
    typer.echo(printable(redact(message)), err=True)
