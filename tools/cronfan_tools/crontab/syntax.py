"""The grammar of a crontab: its lines, and the parts of one line."""

import re

from cronfan.errors import ConfigError
from cronfan.model.schedules.cron_syntax import parse_cron

MAX_LINE_CHARS = 10_000

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="']+))\s*=\s*(.*)""")
_DAY = r"(?:\d+|sun|mon|tue|wed|thu|fri|sat)"
_TIME_FIELD = re.compile(rf"(?:[*?]|{_DAY})(?:[-,/]{_DAY})*", re.IGNORECASE)


def split_lines(text: str) -> list[str]:
    """Lines without the blanks around them."""
    text = text.removesuffix("\x1a")  # the end-of-file mark of DOS
    # Not splitlines(), which would also cut a command at a form feed or a Unicode line separator.
    return [_trim(line) for line in text.split("\n" if "\n" in text else "\r")]


def _trim(line: str) -> str:
    # Files that were joined have a byte-order mark in the middle.
    line = line.lstrip("\ufeff").lstrip().rstrip("\r")
    trimmed = line.rstrip()
    return line[: len(trimmed) + 1] if trimmed.endswith("\\") else trimmed


def check_text(line: str) -> None:
    if len(line) > MAX_LINE_CHARS:
        raise ConfigError(f"it has more than {MAX_LINE_CHARS:,} characters: move the command into a script")
    if re.search("[\ud800-\udfff]", line):
        raise ConfigError("it is not UTF-8 text: convert the file first, for example with iconv")
    if "\0" in line:
        raise ConfigError("it has a NUL character: save the file as UTF-8 text")


def split_variable(line: str) -> tuple[str, str] | None:
    """The name and value, if the line sets a variable. cron expands nothing in it, and sees no comment."""
    found = _VARIABLE.fullmatch(line)
    if found is None:
        return None
    name, value = found[1] or found[2] or found[3], found[4]
    if not value.startswith(("'", '"')):
        return name, value
    if len(value) < 2 or not value.endswith(value[0]):
        raise ConfigError(f"the value of {name} starts with a quote, so the line must end with the same quote")
    return name, value[1:-1]


def split_schedule(line: str) -> tuple[str, str]:
    """The schedule and the rest of the line."""
    if re.match(r"export\s+\w+=", line):
        raise ConfigError("a crontab sets a variable as NAME=value, without export")
    # A leading dash only tells cronie not to log the job.
    line = re.sub(r"^-(?=[\d*@])", "", line)
    if not line[0].isprintable():
        raise ConfigError(f"it starts with the invisible character {line[0]!a}, as pasted text or a colour code can")
    if line[0] not in "0123456789*@":
        raise ConfigError("it is not a job, a variable or a comment: a job starts with five time fields or a macro")
    count = 1 if line.startswith("@") else 5
    words = line.split(maxsplit=count)
    schedule, rest = " ".join(words[:count]), "".join(words[count:])
    if schedule.lower() != "@reboot":
        parse_cron(schedule)
    if not rest or rest.startswith("#"):
        raise ConfigError("there is no command after the schedule")
    if _TIME_FIELD.fullmatch(extra := rest.split()[0]):
        raise ConfigError(f"{extra!r} is one time field too many: cron has no field for seconds or years")
    return schedule, rest


def split_input(text: str) -> tuple[str, str | None]:
    """The command, which ends at the first bare %, and its standard input."""
    end = next((found.start() for found in re.finditer(r"\\.|%", text) if found[0] == "%"), len(text))
    command = _trim(re.sub(r"\\([\\%])", r"\1", text[:end]))
    if not command:
        raise ConfigError("there is no command before the first %")
    # In the input, a backslash escapes nothing but %.
    stdin = re.sub(r"\\%|%", lambda found: "\n" if found[0] == "%" else "%", text[end + 1 :])
    return command, stdin or None
