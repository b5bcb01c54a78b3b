"""Telling a system crontab, which names a user before each command, from a personal one."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from cronfan.errors import ConfigError, UsageError
from cronfan_tools.crontab.programs import is_well_known

_USER = re.compile(r"[A-Za-z_][\w.@-]*\$?", re.ASCII)
# Not `mail`, `backup` or `mysql`, which are as likely to be programs.
_ACCOUNTS = re.compile(r"root|nobody|daemon|admin|www|www-data|wwwrun|apache|postgres|ubuntu|debian|ec2-user|forge")
# No command starts with an option, a redirection or a comment, so the word before one is not a user.
_NO_COMMAND = re.compile(r"$|[-<>|&;#%]|\d+>")
_FLAGS = "Pass --user-column or --no-user-column"


def has_user_column(rests: Mapping[int, str]) -> tuple[bool, str | None]:
    """Decide from what follows each line's schedule, perhaps with a warning. Raises if no line proves it either way."""
    words = {line: (*rest.split(maxsplit=2), "")[:2] for line, rest in rests.items()}
    users = [line for line, (first, _) in words.items() if _ACCOUNTS.fullmatch(first)]
    programs = [line for line, pair in words.items() if _is_program(*pair)]

    def named(line: int) -> str:
        return f"{words[line][0]!r} on line {line}"

    if users and programs:
        raise UsageError(f"{named(users[0])} looks like a user, but line {programs[0]} has none. {_FLAGS}")
    if users or not rests:
        return bool(users), None
    if not programs:
        raise UsageError(f"{named(min(words))} could be a user or a program. {_FLAGS}")
    for line, (first, second) in words.items():
        if not _is_program(first, second) and _starts_command(second):
            return False, f"{named(line)} was read as a program. If it is a user, pass --user-column"
    return False, None


def split_user(rest: str) -> tuple[str, str]:
    user, *command = rest.split(maxsplit=1)
    if not _USER.fullmatch(user):
        raise ConfigError("the word after the schedule is not a user name")
    if not command:
        raise ConfigError(f"there is no command after the user {user!r}")
    return user, command[0]


def _is_program(first: str, second: str) -> bool:
    """Whether the first word after a schedule cannot be a user."""
    if _ACCOUNTS.fullmatch(first):
        return False
    if not _USER.fullmatch(first) or _NO_COMMAND.match(second):
        return True
    # An account is often named after its program, as in `node cd /srv`, `php /usr/bin/php` or `git /opt/mirror`.
    if first in ("node", "php", "rails", "wp", "certbot", "git", "docker"):
        if second == "cd" or PurePosixPath(second).name == first:
            return False
        return not (first in ("git", "docker") and second.startswith("/"))
    return is_well_known(first)


def _starts_command(word: str) -> bool:
    return is_well_known(PurePosixPath(word).name) or bool(re.search(r"bin/|\.sh$|^\[|^[A-Z_]+=", word))
