"""Telling a system crontab, which names a user before each command, from a personal one."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import PurePosixPath

from cronfan.errors import ConfigError, UsageError
from cronfan_tools.crontab.programs import is_well_known

_USER = re.compile(r"[A-Za-z_][\w.@-]*\$?", re.ASCII)
# Not `mail`, `backup` or `mysql`, which are as likely to be programs.
_ACCOUNTS = re.compile(r"root|nobody|daemon|admin|www|www-data|wwwrun|apache|postgres|ubuntu|debian|ec2-user|forge")
_FLAGS = "Pass --user-column or --no-user-column"
_READ_AS_PROGRAM = "was read as a program. If it is a user, pass --user-column"


class _Word(Enum):
    """What the first word after a schedule seems to be."""

    USER = auto()
    LIKELY_USER = auto()
    BEFORE_A_PATH = auto()
    LIKELY_PROGRAM = auto()
    PROGRAM = auto()


def guess_user_column(rests: Mapping[int, str]) -> tuple[bool, str | None]:
    """From what follows each line's schedule: whether there is a user column, and a warning unless that is sure."""
    first_line: dict[_Word, int] = {}
    for line, rest in rests.items():
        first_line.setdefault(_judge(rest), line)

    def word(kind: _Word) -> str:
        return f"{rests[first_line[kind]].split()[0]!r} on line {first_line[kind]}"

    if _Word.USER in first_line and _Word.PROGRAM in first_line:
        raise UsageError(
            f"{word(_Word.USER)} looks like a user, but line {first_line[_Word.PROGRAM]} has none. {_FLAGS}"
        )
    if _Word.USER in first_line:
        return True, None
    if _Word.PROGRAM in first_line and _Word.LIKELY_USER in first_line:
        return False, f"{word(_Word.LIKELY_USER)} {_READ_AS_PROGRAM}"
    if _Word.PROGRAM in first_line or not rests:
        return False, None
    if _Word.LIKELY_USER in first_line:
        return True, f"{word(_Word.LIKELY_USER)} was read as a user. If it is a program, pass --no-user-column"
    if _Word.BEFORE_A_PATH in first_line:
        raise UsageError(f"{word(_Word.BEFORE_A_PATH)} could be a user or a program. {_FLAGS}")
    return False, f"{word(_Word.LIKELY_PROGRAM)} {_READ_AS_PROGRAM}"


def split_user(rest: str) -> tuple[str, str]:
    user, *command = rest.split(maxsplit=1)
    if not _USER.fullmatch(user):
        raise ConfigError("the word after the schedule is not a user name")
    if not command:
        raise ConfigError(f"there is no command after the user {user!r}")
    return user, command[0]


def _judge(rest: str) -> _Word:
    first, second, *_ = [*rest.split(), ""]
    if _ACCOUNTS.fullmatch(first):
        return _Word.USER
    # These are accounts as well as programs, but no subcommand of theirs is a path.
    if first in ("git", "docker") and second.startswith("/"):
        return _Word.LIKELY_USER
    if not _USER.fullmatch(first) or is_well_known(first) or re.match(r"$|[-<>|&;#%]|\d+>", second):
        return _Word.PROGRAM
    if is_well_known(PurePosixPath(second).name) or re.search(r"bin/|\.sh$|^\[|^[A-Z_]+=", second):
        return _Word.LIKELY_USER
    return _Word.BEFORE_A_PATH if "/" in second else _Word.LIKELY_PROGRAM
