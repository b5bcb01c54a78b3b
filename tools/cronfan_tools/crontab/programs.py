"""Finding the program in a shell command, to name its job after."""

import re
import shlex
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

# These run another program, which says more about the job than they do.
_LAUNCHERS = re.compile(
    r"(?:php|python|ruby|perl|node)[\d.]*|(?:ba|da|z)?sh|java|env|exec|eval|nice|ionice|nohup|time|timeout|sudo|su"
    r"|runuser|setsid|chronic|cronic|flock|lockf|run-one|run-parts|bundle|poetry|uv|npm|npx|yarn|run|then|else|do"
)
# A launcher's options whose value would otherwise be taken for the program.
_OPTIONS_WITH_VALUE = {
    "sudo": ("-u", "-g", "--user", "--group"),
    "runuser": ("-u", "-g"),
    "timeout": ("-s", "--signal"),
    "env": ("-u", "-C"),
    "java": ("-cp", "-classpath"),
    "php": ("-c",),
}
# The first argument of these is a lock file or a user.
_TAKE_ONE_ARGUMENT = ("flock", "lockf", "su")
# These only prepare for the next part of the command, or decide whether it runs.
_PREPARATIONS = re.compile(
    r"cd|test|\[\[?|\.|source|export|sleep|umask|ulimit|command|set|mkdir|pgrep|if|elif|fi|for|while|until|done|case"
)
_HAVE_SUBCOMMANDS = re.compile(r"console|artisan|manage|django-admin|rake|rails|drush|wp|git|docker|certbot|systemctl")
_TOOLS = re.compile(r"echo|printf|cat|curl|wget|find|rm|cp|mv|touch|tar|rsync|logrotate|pg_dump|mysqldump|psql|make")
# An option, a variable, a number or duration, or the shell's punctuation.
_NOT_A_PROGRAM = re.compile(r"-|\w+=|[\d.]+[smh]?$|[{}!]$|\d*[<>]")
_LONGEST_NAME = 60


def is_well_known(word: str) -> bool:
    return any(kind.fullmatch(word) for kind in (_LAUNCHERS, _PREPARATIONS, _HAVE_SUBCOMMANDS, _TOOLS))


class JobNames:
    """Gives each command a name of its own. Arguments stay out of it, since they can hold passwords."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def add(self, command: str, variables: Mapping[str, str]) -> str:
        program = next(_programs(command, variables), "")
        name = base = "-".join(re.findall(r"[a-z0-9]+", program.lower()))[:_LONGEST_NAME] or "job"
        while name in self._taken:
            self._uses[base] += 1
            name = f"{base}-{self._uses[base] + 1}"
        self._taken.add(name)
        return name


def _programs(command: str, variables: Mapping[str, str]) -> Iterator[str]:
    """The program of each simple command that does more than prepare."""
    for words in _simple_commands(command):
        launcher = ""
        while words and not _PREPARATIONS.fullmatch(PurePosixPath(words[0]).name or words[0]):
            word = words.popleft()
            # A crontab often keeps a program's path in a variable, as in `$PHP report.php`.
            value = variables.get(word.strip("${}"), "") if word.startswith("$") else ""
            path = PurePosixPath(value.split()[0] if value.startswith("/") else word)
            if word == "-c" and words and re.fullmatch(r"\w*sh|su|runuser|flock", launcher):
                yield from _programs(words[0], variables)
                break
            if word in _OPTIONS_WITH_VALUE.get(launcher, ()) and words:
                words.popleft()
            elif _LAUNCHERS.fullmatch(path.name):
                launcher = path.name
                if launcher in _TAKE_ONE_ARGUMENT:
                    _drop_first_argument(words)
            elif not _NOT_A_PROGRAM.match(word):
                has_subcommand = _HAVE_SUBCOMMANDS.fullmatch(path.stem)
                script = re.sub(r"\.(?:sh|php|py|rb|pl|js|jar)$", "", path.name).partition(" ")[0]
                yield (has_subcommand and _subcommand(words)) or script
                break


def _drop_first_argument(words: deque[str]) -> None:
    while words and words[0] != "-c":
        if not re.match(r"-|\d+$", words.popleft()):
            return


def _subcommand(words: deque[str]) -> str:
    # Only options that take no value are passed over, or the value could become the name.
    word = next((each for each in words if not re.fullmatch(r"-v+|-q|--quiet|--[\w-]+=.*", each)), "")
    return word if re.fullmatch(r"\w[\w:-]*", word) else ""


def _simple_commands(command: str) -> Iterator[deque[str]]:
    try:
        lexer = shlex.shlex(command, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split, lexer.commenters = True, ""
        tokens = list(lexer)
    except ValueError:  # a quote is left open
        tokens = command.split()
    words: deque[str] = deque()
    for token in [*tokens, ";"]:
        if token.strip(";&|()"):
            words.append(token)
        elif words:
            yield words
            words = deque()
