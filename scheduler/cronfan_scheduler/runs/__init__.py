"""The duties that create, start, repair and finish runs, and that take in and admit items."""

from cronfan_scheduler.runs.admitter import admit_items
from cronfan_scheduler.runs.finisher import finish_runs
from cronfan_scheduler.runs.intake import take_in
from cronfan_scheduler.runs.planner import plan_runs
from cronfan_scheduler.runs.repairer import continue_repairs
from cronfan_scheduler.runs.starter import start_runs
from cronfan_scheduler.runs.waker import wake_items

# Finishing comes before planning, so that a run which is over blocks and skips nothing.
RUN_PASSES = (
    ("go on with repairs", continue_repairs),
    ("wake items", wake_items),
    ("admit items", admit_items),
    ("finish runs", finish_runs),
    ("plan runs", plan_runs),
    ("start runs", start_runs),
)
"""They take turns in one thread. Each takes the term and a log for errors, and returns how much it did."""
PASSES = (("take in items", take_in), *RUN_PASSES)
"""With the intake, which has a thread of its own in a scheduler."""
