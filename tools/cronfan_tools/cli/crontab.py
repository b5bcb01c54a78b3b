"""`cronfan import-crontab`."""

import json
from typing import Annotated

import typer
from tzlocal import get_localzone_name

from cronfan.errors import ConfigError, UsageError
from cronfan.model.masking import redact
from cronfan.model.schedules import chosen_zone
from cronfan.model.text import printable
from cronfan_tools.crontab import read_crontab, write_module
from cronfan_tools.input_files import read_text

_MAX_MIB = 1
_JSON_KEYS = ("line", "schedule", "timezone", "user", "command", "stdin", "env", "notes")


def import_crontab(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The crontab, or - for standard input. At most 1 MiB.")],
    line: Annotated[int | None, typer.Option(min=1, metavar="N", help="Import only the job on this line.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the jobs as JSON, not as a module.")] = False,
    user_column: Annotated[
        bool | None,
        typer.Option(
            "--user-column/--no-user-column",
            help="Whether a user stands before each command. Needed if no line shows it.",
        ),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For lines that have no zone. Default: this machine's.")
    ] = None,
) -> None:
    """Print a jobs module that does what a crontab does. No command is run."""
    if timezone is not None:
        try:
            chosen_zone(timezone)
        except ConfigError as error:
            raise UsageError(f"--{error}") from None
    # A comment in another encoding does no harm, so bad bytes are judged line by line.
    text = read_text(file, max_mib=_MAX_MIB, errors="surrogateescape")
    crontab = read_crontab(text, user_column=user_column, timezone=timezone)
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


def _machine_zone() -> str:
    try:
        return chosen_zone(get_localzone_name() or "UTC").key
    except (LookupError, ValueError, OSError):
        raise UsageError("This machine's time zone has no IANA name. Name cron's zone with --timezone") from None


def _tell(message: str) -> None:
    typer.echo(printable(redact(message)), err=True)
