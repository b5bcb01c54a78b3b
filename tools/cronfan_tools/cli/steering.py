"""The commands that change the course of stored work."""

from enum import StrEnum
from typing import Annotated

import typer

from cronfan.admin import controls, repairs
from cronfan.admin.actors import actor
from cronfan.errors import UsageError
from cronfan.model.item_states import ItemState
from cronfan_tools import shapes
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.key_files import require_match
from cronfan_tools.cli.options import (
    By,
    DryRun,
    ErrorFilter,
    GroupFilter,
    IdFilter,
    JobArgument,
    Json,
    KeyFiles,
    KeyFilter,
    PeriodFilter,
    selection,
)
from cronfan_tools.cli.output import mention_unmatched, print_json, say
from cronfan_tools.cli.starting import mention_obstacles
from cronfan_tools.wording import command, counted, listed


class Retryable(StrEnum):
    DEAD = "dead"
    CANCELLED = "cancelled"


class Cancellable(StrEnum):
    QUEUED = "queued"
    DEAD = "dead"


def retry(
    job: JobArgument,
    period: PeriodFilter = None,
    key: KeyFilter = None,
    keys_from: KeyFiles = None,
    group: GroupFilter = None,
    error: ErrorFilter = None,
    item_id: IdFilter = None,
    state: Annotated[Retryable, typer.Option(help="Which items to retry.")] = Retryable.DEAD,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Read their payloads again, and those that no worker fits.")
    ] = False,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Give dead items a fresh set of attempts, and resume failed fan-outs."""
    loaded = ready_app(app)
    chosen = selection(loaded, job, period, key, keys_from, group, error, item_id)
    done = repairs.retry(loaded, chosen, state=ItemState(state), refresh=refresh, dry_run=dry_run, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.extended(shapes.Repaired, done, dry_run=dry_run))
    elif done.items or done.periods or done.running:
        what, fresh = ("item", ", with fresh payloads") if refresh else (f"{state} item", "")
        if done.items or done.periods:
            say(f"{'Would retry' if dry_run else 'Retrying'} {counted(done.items, what)} of {job}{fresh}.")
        if done.running:
            verb = "Would take back" if dry_run else "Took back"
            say(f"{verb} the cancel of {counted(done.running, 'running item')} of {job}.")
        if done.periods:
            say(f"{'Would resume' if dry_run else 'Resumed'} the fan-out of {listed(done.periods)}.")
    else:
        say(f"No {state} item of {job} matches, so there is nothing to retry.")
    mention_unmatched(done.unmatched, f"{state} item")
    if keys_from:
        require_match(chosen.key, done.unmatched, f"{state} item")
    if (done.items or done.periods) and not dry_run:
        mention_obstacles(loaded, job, needs_leader=bool(done.periods or loaded.settings.broker_url))


def cancel(
    job: JobArgument,
    period: PeriodFilter = None,
    key: KeyFilter = None,
    keys_from: KeyFiles = None,
    group: GroupFilter = None,
    error: ErrorFilter = None,
    item_id: IdFilter = None,
    state: Annotated[Cancellable | None, typer.Option(help="Only the items in this state.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unfinished run and item of the job.")] = False,
    running: Annotated[
        bool, typer.Option("--running", help="Also stop the running items, and roll back their session's writes.")
    ] = False,
    kill: Annotated[
        bool, typer.Option("--kill", help="Like --running, and end the processes of handlers that do not stop.")
    ] = False,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Stop fan-outs, and cancel queued and dead items. Running ones finish and never retry, unless --running."""
    if not everything and (period, key, keys_from, group, error, item_id, state) == (None,) * 7:
        raise UsageError(
            "Say what to cancel, with --period, --key, --keys-from, --group, --error, --id or --state, or else --all"
        )
    loaded = ready_app(app)
    chosen = selection(loaded, job, period, key, keys_from, group, error, item_id)
    only = ItemState(state) if state else None
    done = repairs.cancel(loaded, chosen, state=only, running=running, kill=kill, dry_run=dry_run, by=actor(by, "cli"))
    wanted = f"{state or 'queued, running or dead'} item"
    if as_json:
        print_json(shapes.extended(shapes.Repaired, done, dry_run=dry_run))
    elif done.items or done.periods or done.running:
        if done.items or done.periods:
            runs = f", and {counted(len(done.periods), 'run')}: {listed(done.periods)}" if done.periods else ""
            say(f"{'Would cancel' if dry_run else 'Cancelled'} {counted(done.items, 'item')} of {job}{runs}.")
        if done.running:
            subject = f"{counted(done.running, 'running item')} of {job} {'would' if dry_run else 'will'}"
            say(
                f"{subject} be stopped."
                if running or kill
                else f"{subject} finish, but never retry. --running stops them."
            )
    else:
        say(f"No {wanted} of {job} matches, so nothing was cancelled.")
    mention_unmatched(done.unmatched, wanted)
    if keys_from:
        require_match(chosen.key, done.unmatched, wanted)


def pause(job: JobArgument, by: By = None, as_json: Json = False, app: AppOption = None) -> None:
    """Stop a job's claims, fan-out and new runs. Running items finish, and enqueue still stores."""
    controls.pause(ready_app(app), job, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.Paused(job))
    else:
        say(f"Paused {job}. Running items finish. Continue with {command('resume', job)}.")


def resume(
    job: JobArgument,
    skip_missed: Annotated[bool, typer.Option("--skip-missed", help="Record the owed periods as skipped.")] = False,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Continue a paused job. Its owed periods follow its catch_up."""
    gap = controls.resume(ready_app(app), job, skip_missed=skip_missed, dry_run=dry_run, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.resumed(job, gap, skip_missed, dry_run))
        return
    say(f"{'Would resume' if dry_run else 'Resumed'} {job}.")
    if gap:
        which = gap.first.key if gap.count == 1 else f"{gap.first.key} to {gap.last.key}"
        fate = ("Would skip" if dry_run else "Skipped") if skip_missed else "Its catch_up decides about"
        say(f"{fate} {counted(gap.count, 'missed period')}: {which}.")
