"""Reading a crontab as Debian's cron would, and writing it out as a jobs module. No command is ever run."""

from cronfan_tools.crontab.entries import Crontab, Entry, LeftOut
from cronfan_tools.crontab.module import write_module
from cronfan_tools.crontab.reader import read_crontab

__all__ = ["Crontab", "Entry", "LeftOut", "read_crontab", "write_module"]
