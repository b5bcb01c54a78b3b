"""When things are due. Everything here is a pure function of the times passed in."""

from cronfan.schedules.periods import Period
from cronfan.schedules.timetable import Timetable
from cronfan.schedules.zones import load_zone

__all__ = ["Period", "Timetable", "load_zone"]
