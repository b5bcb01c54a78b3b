"""An operator who knows nothing but what `status` prints, and types each problem's fix."""

import argparse
import re
import shlex

from cronfan.admin import amendments, approving, controls, repairs
from cronfan.admin.reports import Selection
from cronfan.admin.status import status
from cronfan.errors import UsageError
from tests.simulation.deploys.rollout import SCHEDULERS, WORKERS

_parser = argparse.ArgumentParser()
_parser.add_argument("command")
_parser.add_argument("job", nargs="?")
_parser.add_argument("--key", action="append")
_parser.add_argument("--refresh", action=argparse.BooleanOptionalAction)
for _option in ("--period", "--followers", "--state", "--jobs", "--limit", "--id"):
    _parser.add_argument(_option)
for _flag in ("--stale", "--all", "--dry-run"):
    _parser.add_argument(_flag, action="store_true")


def problems(app):
    """Each with its job's name."""
    now = status(app)
    return [(None, each) for each in now.problems] + [(job.name, each) for job in now.jobs for each in job.problems]


def follow(trial, app, job, problem):
    """Where the fix is to deploy code that has been given up, the message says what else to type."""
    gone = problem.kind == "orphaned" and job not in app.jobs
    rolled_back = "from later code" in problem.message and trial.rollout.is_finished(WORKERS)
    line = (
        re.search(r"`(cronfan (cancel|approve|dismiss) .*?)`", problem.message)[1]
        if gone or rolled_back
        else problem.fix
    )
    trial.world.note(f"{problem.kind} of {job}: {line}")
    typed = _parser.parse_args(shlex.split(line)[1:])
    try:
        _carry_out(trial, app, typed)
        if gone and "restart the workers" in problem.message:
            trial.rollout.finish(WORKERS)
    except UsageError as refusal:
        trial.world.note(f"refused: {refusal}")
        if "--followers" in str(refusal):
            typed.followers = "all"
            _carry_out(trial, app, typed)


def _carry_out(trial, app, typed):
    chosen = Selection(typed.job, typed.period, typed.key and tuple(typed.key), stale=typed.stale)
    match typed.command:
        case "scheduler" | "worker":
            trial.rollout.finish(SCHEDULERS if typed.command == "scheduler" else WORKERS)
        case "retry":
            repairs.retry(app, chosen, refresh=bool(typed.refresh), dry_run=typed.dry_run)
        case "redo":
            trial.checks.redone.add(typed.period)
            amendments.redo(app, chosen, followers=typed.followers, refresh=typed.refresh, everything=typed.all)
        case "approve":
            trial.checks.approve(typed.job if typed.job in trial.mirror.jobs else "bill", typed.period)
            approving.approve(app, typed.job, typed.period)
        case "cancel":
            repairs.cancel(app, chosen)
        case "run":
            controls.run(app, typed.job, typed.period)
        case "dismiss":
            amendments.dismiss(app, typed.job, typed.period)
