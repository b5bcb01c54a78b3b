"""What a crontab turns out to hold."""

from dataclasses import dataclass, field

from cronfan.errors import UsageError


@dataclass
class Entry:
    """A line that becomes a job."""

    line: int
    schedule: str
    timezone: str | None
    user: str | None
    command: str
    stdin: str | None
    env: dict[str, str]
    name: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LeftOut:
    """A line that does not. It is `broken` unless cron would have taken it."""

    line: int
    text: str
    reason: str
    broken: bool = True


@dataclass
class Crontab:
    entries: list[Entry] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    comments: dict[int, str] = field(default_factory=dict)
    """By line number."""
    warnings: list[str] = field(default_factory=list)

    def only(self, line: int) -> "Crontab":
        """One line, with the comment right above it."""
        entries = [entry for entry in self.entries if entry.line == line]
        left_out = [each for each in self.left_out if each.line == line]
        if not entries and not left_out:
            lines = ", ".join(str(entry.line) for entry in self.entries) or "none"
            raise UsageError(f"There is no job on line {line}. Lines with a job: {lines}")
        first = line
        while first - 1 in self.comments:
            first -= 1
        comments = {number: self.comments[number] for number in range(first, line)}
        return Crontab(entries, left_out, comments, self.warnings)
