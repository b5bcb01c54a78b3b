"""Reading a whole crontab, in which a variable applies to the lines below it."""

import re
from dataclasses import dataclass

from cronfan.errors import ConfigError
from cronfan.model.schedules import chosen_zone
from cronfan_tools.crontab import syntax
from cronfan_tools.crontab.entries import Crontab, Entry, LeftOut
from cronfan_tools.crontab.notes import add_notes
from cronfan_tools.crontab.programs import JobNames
from cronfan_tools.crontab.user_column import has_user_column, split_user

_REBOOT = "@reboot is not a time: leave it in cron, or start the program from your service manager"


@dataclass(frozen=True)
class _JobLine:
    number: int
    text: str
    schedule: str
    rest: str
    variables: dict[str, str]


def read_crontab(text: str, *, user_column: bool | None = None, timezone: str | None = None) -> Crontab:
    """Every line ends up as an entry, a variable, a comment or left out. `timezone` is for lines that have none."""
    crontab = Crontab()
    lines = _job_lines(text, crontab)
    if user_column is None:
        user_column, warning = has_user_column({line.number: line.rest for line in lines})
        crontab.warnings += [warning] if warning else []
    names = JobNames()
    for line in lines:
        if line.schedule.lower() == "@reboot":
            crontab.left_out.append(LeftOut(line.number, line.text, _REBOOT, broken=False))
            continue
        try:
            entry = _entry(line, user_column, timezone)
        except ConfigError as error:
            crontab.left_out.append(LeftOut(line.number, line.text, str(error)))
            continue
        entry.name = names.add(entry.command, entry.env)
        crontab.entries.append(entry)
    crontab.left_out.sort(key=lambda each: each.line)
    add_notes(crontab.entries)
    return crontab


def _job_lines(whole: str, crontab: Crontab) -> list[_JobLine]:
    lines: list[_JobLine] = []
    variables: dict[str, str] = {}
    for number, text in enumerate(syntax.split_lines(whole), 1):
        if text.startswith("#") and "\0" not in text:
            crontab.comments[number] = text.lstrip("#").strip()
        elif text:
            try:
                syntax.check_text(text)
                if variable := syntax.split_variable(text):
                    variables.update([variable])
                else:
                    lines.append(_JobLine(number, text, *syntax.split_schedule(text), dict(variables)))
            except ConfigError as error:
                crontab.left_out.append(LeftOut(number, text, str(error)))
    return lines


def _entry(line: _JobLine, user_column: bool, default_zone: str | None) -> Entry:
    user, rest = split_user(line.rest) if user_column else (None, line.rest)
    # cronie's -n, for mail on failure only, is not part of the command.
    rest = re.sub(r"^-n\s+", "", rest)
    command, stdin = syntax.split_input(rest)
    zone, notes = _zone(line.variables)
    if "\\\\" in rest:
        notes.append("In a command, Debian's cron turns two backslashes into one, as here. cronie keeps both.")
    env = {name: value for name, value in line.variables.items() if name != "CRON_TZ"}
    return Entry(line.number, line.schedule, zone or default_zone, user, command, stdin, env, notes=notes)


def _zone(variables: dict[str, str]) -> tuple[str | None, list[str]]:
    """The zone that the variables name, and what to know about it."""
    if zone := variables.get("CRON_TZ", "").removeprefix(":"):
        try:
            chosen_zone(zone)
        except ConfigError as error:
            raise ConfigError(f"in the CRON_TZ above it, the {error}") from None
        return zone, [
            "The zone is from CRON_TZ, which cronie honours. Debian's cron ignores it for the machine's zone."
        ]
    if zone := variables.get("TZ", "").removeprefix(":"):
        try:
            chosen_zone(zone)
        except ConfigError:
            return None, ["TZ is not an IANA zone name, so it reaches the command but does not move the schedule."]
        return zone, [
            "The zone is from TZ. Debian's cron and cronie only hand TZ to the command, and fire in the machine's "
            "zone: check which one you want."
        ]
    return None, []
