"""Advice on each job: whether it is worth moving, and what to look at once it has moved."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cronfan.model.masking import hide_passwords
from cronfan.model.schedules.cron_syntax import describe_cron, list_uneven_steps, parse_cron
from cronfan_tools.crontab.entries import Entry

_FixedTime = tuple[int, object]
_ByTime = dict[_FixedTime, dict[str, int]]
"""For each time, the commands that start then, each with its first line."""

# Jobs further apart than this are more likely unrelated than waiting for each other.
_ORDERED_WITHIN_MINUTES = 60
_HOUSEKEEPING = re.compile(r"clean|prune|purge|logrotate|tmpwatch|tmpreaper|certbot|fstrim|updatedb|\s-delete\b")
_SECRET = re.compile(r"(?:passw(?:or)?d|pwd|secret|token|api_?key)\w*=[^\s$]|mysql\w*\s.*\s-p[^\s$]", re.IGNORECASE)
_SIGNS = {
    r"\b(?:flock|lockf|run-one)\b": (
        'Its file lock holds on one machine only. overlap="skip" does the same across all workers.'
    ),
    r"(?:\$\(|`)\s*(?:\S*/)?date\b": (
        "It reads the clock, so catching up would use the wrong day. Use $CRONFAN_SCHEDULED_AT or $CRONFAN_PERIOD."
    ),
    r"(?:^|[\s/])(?:timeout|setsid)\s": (
        "timeout and setsid leave the process group, so cronfan may fail to stop the program. See the timeout option."
    ),
    r"(?<![2<])>(?!&)": "Output that it redirects is not recorded with the attempt.",
    r"\\$": "It ends in a backslash, but cron never continues a command on the next line.",
    "[\u00a0\u2013\u2014\u2018\u2019\u201c\u201d]": (
        "It has a typographic quote, dash or space, which the shell takes for an ordinary letter."
    ),
}


def add_notes(entries: Sequence[Entry]) -> None:
    lines_by_command = defaultdict(list)
    by_time: _ByTime = defaultdict(dict)
    for entry in entries:
        lines_by_command[entry.command].append(entry.line)
        if time := _fixed_time(entry):
            by_time[time].setdefault(entry.command, entry.line)
    for entry in entries:
        entry.notes[:0] = [
            *_worth_moving(entry),
            *_uneven_step(entry),
            *_same_command(entry, lines_by_command[entry.command]),
            *_ordered_by_time(entry, by_time),
            *_command(entry),
            *_surroundings(entry),
        ]


def _worth_moving(entry: Entry) -> Iterator[str]:
    minute, hour, day, _, _ = parse_cron(entry.schedule)
    if _HOUSEKEEPING.search(entry.command):
        yield "Fine to leave in cron: it looks like housekeeping, where the next run makes up for a missed one."
    elif not day.startswith("*"):
        yield 'Worth moving first: it runs rarely, so a missed run hurts. See catch_up="all" and retry.'
    elif hour == "*" and re.fullmatch(r"\*(?:/(?:\d|1[0-5]))?", minute):
        yield "Worth moving: it looks like a poller. With enqueue, the app can start the work the moment it exists."


def _uneven_step(entry: Entry) -> Iterator[str]:
    fields = parse_cron(entry.schedule)
    if list_uneven_steps(fields) != fields:
        words = describe_cron(entry.schedule)
        yield f"Its step does not give even intervals. It fires, as under cron: {words}. A timedelta schedule is even."


def _same_command(entry: Entry, lines: list[int]) -> Iterator[str]:
    if twin := next((line for line in lines if line != entry.line), None):
        yield f"Line {twin} has the same command. They are separate jobs, so overlap does not keep them apart."


def _ordered_by_time(entry: Entry, by_time: _ByTime) -> Iterator[str]:
    if (own := _fixed_time(entry)) is None:
        return
    minute, days = own
    earlier_lines = (
        line
        for earlier in range(minute - 1, minute - 1 - _ORDERED_WITHIN_MINUTES, -1)
        for command, line in by_time.get((earlier, days), {}).items()
        if command != entry.command
    )
    if nearest := next(earlier_lines, None):
        yield (
            f"It seems ordered by time behind line {nearest}. "
            "With after instead of a schedule, it starts once that job has succeeded."
        )


def _fixed_time(entry: Entry) -> _FixedTime | None:
    """The minute of the day, and the days, of a job that fires once on each of them."""
    if not re.match(r"\d+ \d+ ", entry.schedule):
        return None
    minute, hour, *days = entry.schedule.upper().split()
    return int(hour) * 60 + int(minute), (*days, entry.timezone)


def _command(entry: Entry) -> Iterator[str]:
    yield from (note for sign, note in _SIGNS.items() if re.search(sign, entry.command))
    if entry.stdin is not None:
        yield "The command ends at the first bare %, and the rest is its input. A % that belongs to it is written \\%."
    texts = [entry.command, *(f"{name}={value}" for name, value in entry.env.items())]
    if any(_SECRET.search(text) or hide_passwords(text) != text for text in texts):
        yield "It seems to hold a password. Move that to the worker's environment before you commit this."


def _surroundings(entry: Entry) -> Iterator[str]:
    if entry.user:
        yield (
            f"cron ran it as {entry.user}, but cronfan runs it as the worker's user. "
            f"As {entry.user}, start `cronfan worker --jobs {entry.name}`, and keep the job from other workers."
        )
    if entry.env.get("MAILTO"):
        yield "cronfan sends no mail to MAILTO. It records the output, and @app.on_dead can report a failure."
    for name, value in entry.env.items():
        if re.search(r"\$[A-Z{]|^~|\s#", value):
            yield f"The value of {name} is taken as it stands: like cron, cronfan sees no $, ~ or comment in it."
