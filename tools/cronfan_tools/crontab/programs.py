"""Finding the program in a shell command, to name its job after."""

import re
import shlex
from collections.abc import Collection
from itertools import count
from pathlib import PurePosixPath

# These run another program, which says more about the job than they do.
_LAUNCHERS = re.compile(
    r"(?:php|python|ruby|perl|node)[\d.]*|(?:ba|da|z)?sh|java|env|exec|nice|ionice|nohup|time|timeout|sudo|chronic"
    r"|flock|lockf|run-one|run-parts|bundle|poetry|uv|npm|npx|yarn|run"
)
# These only prepare for the next part of the command.
_PREPARATIONS = re.compile(r"cd|test|\[|\.|source|export|sleep|umask|command|set")
_HAVE_SUBCOMMANDS = re.compile(r"console|artisan|manage|django-admin|rake|rails|drush|wp|git|docker|certbot|systemctl")
_TOOLS = re.compile(r"echo|printf|cat|curl|wget|find|rm|cp|mv|touch|tar|rsync|logrotate|pg_dump|mysqldump|psql|make")
_LONGEST_NAME = 60


def is_well_known(word: str) -> bool:
    return any(kind.fullmatch(word) for kind in (_LAUNCHERS, _PREPARATIONS, _HAVE_SUBCOMMANDS, _TOOLS))


def job_name(command: str, taken: Collection[str]) -> str:
    """A name that is not taken. Arguments stay out of it, since they can hold passwords."""
    name = "-".join(re.findall(r"[a-z0-9]+", _program(command).lower()))[:_LONGEST_NAME] or "job"
    return next(each for each in (f"{name}-{n}" if n > 1 else name for n in count(1)) if each not in taken)


def _program(command: str) -> str:
    for part in re.split(r"&&|\|\||[;|]", command):
        words = _words(part)
        while words and not _PREPARATIONS.fullmatch(words[0]):
            word, *words = words
            path = PurePosixPath(word)
            if path.name in ("flock", "lockf"):
                words = [each for each in words if not re.match(r"-|\d+$", each)][1:]
            elif _HAVE_SUBCOMMANDS.fullmatch(path.stem) and words and re.fullmatch(r"\w[\w:-]*", words[0]):
                return words[0]
            elif not _LAUNCHERS.fullmatch(path.name) and not re.match(r"-|\w+=|[\d.]+[smh]?$|[({]$", word):
                return re.sub(r"\.(?:sh|php|py|rb|pl|js|jar)$", "", path.name).partition(" ")[0]
    return ""


def _words(part: str) -> list[str]:
    try:
        return shlex.split(part)
    except ValueError:
        return part.split()
