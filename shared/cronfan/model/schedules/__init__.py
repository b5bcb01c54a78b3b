"""When things are due. Everything here is a pure function of the times passed in."""

from cronfan.model.schedules.periods import Period
from cronfan.model.schedules.timetable import Timetable
from cronfan.model.schedules.zones import chosen_zone, load_zone

__all__ = ["Period", "Timetable", "chosen_zone", "load_zone"]
