"""Time zones, and wall-clock times that a clock change skips or repeats."""

from bisect import bisect_left
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronfan.errors import ConfigError, did_you_mean

# Files that lie among the zones, but whose content differs from machine to machine, or is no zone.
_NOT_ZONES = ("localtime", "posixrules", "factory")


def chosen_zone(name: str) -> ZoneInfo:
    """A zone that a user names. It must mean the same on every machine."""
    zone = load_zone(name)
    if name.rpartition("/")[2].lower() in _NOT_ZONES:
        raise ConfigError(f"timezone {name!r} depends on the machine: write an IANA name such as 'Europe/Prague'")
    return zone


def load_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        hint = did_you_mean(name, available_timezones())
        raise ConfigError(f"timezone {name!r} is not an IANA name such as 'Europe/Prague'{hint}") from None


def occurrences(wall: datetime, zone: ZoneInfo) -> list[int]:
    """The Unix times at which the zone's clocks show `wall`: none in a gap, two in a repeated hour."""
    first, second = _readings(wall, zone)
    return [] if first > second else sorted({first, second})


def first_moment(wall: datetime, zone: ZoneInfo) -> int:
    """The Unix time at which the zone's clocks first show `wall`, or jump past it."""
    first, second = _readings(wall, zone)
    if first <= second:
        return first
    gap = range(second, first + 1)
    return gap[bisect_left(gap, wall, key=lambda moment: datetime.fromtimestamp(moment, zone).replace(tzinfo=None))]


def from_unix(moment: int) -> datetime:
    return datetime.fromtimestamp(moment, UTC)


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[int, int]:
    return int(wall.replace(tzinfo=zone, fold=0).timestamp()), int(wall.replace(tzinfo=zone, fold=1).timestamp())
