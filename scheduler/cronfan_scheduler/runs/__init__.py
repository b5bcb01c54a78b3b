"""The duties that create, start, mend and finish runs."""

from cronfan_scheduler.runs.finisher import finish_runs
from cronfan_scheduler.runs.mender import mend
from cronfan_scheduler.runs.planner import plan_runs
from cronfan_scheduler.runs.starter import start_runs

# Finishing comes before planning, so that a run which is over blocks and skips nothing.
PASSES = (("mend runs", mend), ("finish runs", finish_runs), ("plan runs", plan_runs), ("start runs", start_runs))
"""In order. Each takes the term and a log for errors, and returns how much it did."""
