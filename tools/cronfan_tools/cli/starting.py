"""The commands that make work: a run, many runs, or one item."""

import sys
import time
from collections.abc import Iterator
from typing import Annotated, cast

import typer
from sqlalchemy.exc import DBAPIError

from cronfan import App, Enqueued
from cronfan.admin import controls, intake, reports
from cronfan.admin.actors import actor
from cronfan.admin.catalog import name_in_use, read_definition_of
from cronfan.errors import UsageError, did_you_mean
from cronfan.hooks import is_hook
from cronfan.model.enqueue_rules import OnConflict
from cronfan.model.run_states import RunState
from cronfan.sources import key_text
from cronfan.store.cluster import leases, workers
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import approvals
from cronfan.store.schema import formats
from cronfan_tools import shapes
from cronfan_tools.cli.app_option import AppOption, app_reference, ready_app, users_app
from cronfan_tools.cli.failures import describe
from cronfan_tools.cli.options import By, DryRun, JobArgument, Json, PayloadArgument, payload_of
from cronfan_tools.cli.output import print_json, remark, say
from cronfan_tools.cli.reading import zone_of
from cronfan_tools.dates import parse_moment
from cronfan_tools.periods import period_key
from cronfan_tools.wording import command, counted, listed

_POLL_SECONDS = 0.3


def run(
    job: JobArgument,
    period: Annotated[str | None, typer.Option(metavar="P", help="Default: the latest due period.")] = None,
    extra: Annotated[
        bool,
        typer.Option(
            "--extra",
            help="Do every item again, in a new run keyed P+1: all is charged and sent twice. "
            "To repair a run, use retry, rescan or redo instead.",
        ),
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress, and exit 0 only if the run succeeds.")] = False,
    force: Annotated[bool, typer.Option("--force", "--yes", "-y", help="Run a period that is not due yet.")] = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Run a period now, unless it already has its run."""
    loaded, who = ready_app(app), actor(by, "cli")
    key = period_key(loaded, job, period)
    if not extra and (force or _at_terminal()) and (warning := controls.too_early(loaded, job, key)):
        remark(f"Warning: {warning}")
        if not (force := force or typer.confirm("Run it now?", err=True)):
            remark("Nothing was started.")
            raise typer.Exit(1)
    started = controls.run(loaded, job, key, extra=extra, force=force, by=who)
    report = reports.run(loaded, job, started.period)
    tell = remark if as_json else say
    if started.created:
        tell(f"Created the run of {job} for {started.period}.")
    else:
        tell(f"{job} already has a run for {started.period} ({report.state}).")
        if report.finished_at is not None:
            for line in _ways_to_repair(loaded, report):
                tell(line)
    if wait:
        report = _wait(loaded, job, started.period)
    elif report.finished_at is None:
        mention_obstacles(loaded, job)
    if as_json:
        print_json(shapes.extended(shapes.StartedRun, report, id=started.id, created=started.created))
    if not wait:
        return
    if report.state is RunState.FAILED:
        why = command("items", job, "--period", report.period, "--state", "dead")
        remark(f"The run failed: {report.error}" if report.error else f"The run failed. See {why}.")
        for line in (report.traceback or "").splitlines():
            remark(f"  {line}")
    else:
        tell("The run succeeded." if report.state is RunState.SUCCEEDED else "The run was cancelled.")
    raise typer.Exit(0 if report.state is RunState.SUCCEEDED else 1)


def _at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def _ways_to_repair(app: App, run: reports.RunReport) -> Iterator[str]:
    """From the safest to the most dangerous."""
    definition = read_definition_of(app, run.job)

    def repair(action: str, *flags: str) -> str:
        return command(action, run.job, "--period", run.period, *flags)

    if not run.pruned:
        if run.state is RunState.FAILED:
            yield f"  {repair('retry')} tries again what failed."
        if run.state is RunState.CANCELLED or run.counts.cancelled:
            yield f"  {repair('retry', '--state', 'cancelled')} takes up what was cancelled."
        if definition.has_source and run.state is not RunState.CANCELLED:
            yield f"  {repair('rescan')} adds the keys that are new in the source."
        if run.counts.done:
            yield f"  {repair('redo', '--dry-run')} shows what repeating done items would touch; --key picks some."
    if not definition.each:
        yield (
            f"  --extra does every item again, in a new run with a key like {run.period}+1 and new idempotency keys: "
            "whatever the job charges or sends, it does so twice."
        )


def _wait(app: App, job: str, period: str) -> reports.RunReport:
    from cronfan_tools.progress import FINISHED, RunProgress

    said: list[str] = []
    with RunProgress(stderr=True) as progress:
        while True:
            asked = time.monotonic()
            try:
                report = reports.run(app, job, period)
                progress.update([report])
                if report.state in FINISHED:
                    return report
                obstacles = [*_obstacles(app, job, needs_leader=True), *_approvals(app, job, report.period)]
            except DBAPIError as error:
                # The run outlasts an outage, so the wait does too.
                obstacles = [describe(error)]
            for obstacle in obstacles:
                if obstacle not in said:
                    progress.say(obstacle)
            said = obstacles
            # Counting a huge run takes a while, and must not keep the database busy.
            time.sleep(max(_POLL_SECONDS, min(5, 4 * (time.monotonic() - asked))))


def _approvals(app: App, job: str, period: str) -> list[str]:
    name = app._stored(job)._names.stored(job)
    with app.database.read() as tx:
        asked = approvals.waiting(tx, name)[name]
    fix = command("approve", job, "--period", period)
    return [f"{each.reason} This waits for {fix}." for each in asked if each.period == period]


def mention_obstacles(app: App, job: str, *, needs_leader: bool = True) -> None:
    for obstacle in _obstacles(app, job, needs_leader):
        remark(obstacle)


def _obstacles(app: App, job: str, needs_leader: bool) -> Iterator[str]:
    name = app._stored(job)._names.stored(job)
    with app.database.read() as tx:
        now, lease, everyone, stored = tx.now, leases.read(tx), workers.everyone(tx), jobs.get(tx, name)
    if needs_leader and not lease.held(now):
        yield "No scheduler leads, so this waits until you start `cronfan scheduler`."
    if not any(name in worker.jobs and not worker.silent(now) for worker in everyone):
        yield f"No worker takes {job}, so this waits until you start `cronfan worker`."
    if stored and stored.paused:
        yield f"{job} is paused, so this waits for {command('resume', job)}."


def backfill(
    job: JobArgument,
    start: Annotated[str, typer.Option("--from", metavar="A", help="The first scheduled time, in the job's zone.")],
    end: Annotated[str, typer.Option("--to", metavar="B", help="The end, which is not included.")],
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Make runs for the past scheduled times in a range that have none."""
    loaded = ready_app(app)
    zone = zone_of(loaded, job)
    with loaded.database.read() as tx:
        now = tx.now
    bounds = parse_moment(start, zone, now), parse_moment(end, zone, now)
    done = controls.backfill(loaded, job, *bounds, dry_run=dry_run, by=actor(by, "cli"))
    if as_json:
        print_json(shapes.extended(shapes.Backfilled, done, dry_run=dry_run))
    elif not done.created and not done.existing:
        say(f"{job} has no past scheduled time in that range.")
    else:
        made = f"{'Would create' if dry_run else 'Created'} {counted(len(done.created), 'run')} of {job}"
        say(f"{made}: {listed(done.created)}." if done.created else f"{made}.")
        if done.existing:
            say(f"{counted(len(done.existing), 'period')} already had a run: {listed(done.existing)}.")
    if done.created and not dry_run:
        mention_obstacles(loaded, job)


def enqueue(
    job: JobArgument,
    payload: PayloadArgument = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="A repeat adds nothing. Default: random.")] = None,
    period: Annotated[str | None, typer.Option(metavar="P", help="Add it to this period's run. Needs --key.")] = None,
    group: Annotated[str | None, typer.Option(metavar="G", help="Its group, such as a tenant.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Run a known key once more, with this payload.")] = False,
    on_conflict: Annotated[
        str, typer.Option(metavar="error|ignore", help="For a known key with another payload.")
    ] = "error",
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Add one item. It needs the app, whose handler says what a valid payload is."""
    value = payload_of(payload)
    loaded = users_app(app_reference(app))
    formats.check(loaded.database)
    job, known = name_in_use(loaded, job), [name for name in loaded.jobs if not is_hook(name)]
    if job not in known:
        raise UsageError(f"There is no job {job!r}{did_you_mean(job, known)}")
    period = period_key(loaded, job, period)
    choice, codec = cast(OnConflict, on_conflict), loaded.jobs[job]._handler.codec
    if again and key is not None and period is None:
        text = codec.encode(value)
        its_group = None if group is None else key_text(group, "group")
        change = intake.NewItem(key_text(key), text, its_group, again=True, by=actor(by, "cli"), on_conflict=choice)
        stored = Enqueued(*intake.enqueue(loaded, job, [change], codec)[0])
    else:
        # The system user is looked up only for a period's item, since no other new one enters the audit trail.
        who = by if period is None else actor(by, "cli")
        stored = loaded.jobs[job].enqueue(
            value, key=key, group=group, again=again, period=period, by=who, on_conflict=choice
        )
    # So that `status` without the app lists the job, even before any service has run.
    loaded.database.transact(lambda tx: _introduce(tx, loaded._settle(tx), job))
    if as_json:
        print_json(shapes.EnqueuedItem(*stored))
    elif again:
        say(f"Noted the change. The scheduler has {job} run for that key, with this payload.")
    elif stored.created:
        say(f"Enqueued item {stored.id} of {job}{f', in the run for {period}' if period else ''}.")
    else:
        say(f"{job} already has that key, as item {stored.id}. Nothing was added.")
    if stored.created or again:
        mention_obstacles(loaded, job, needs_leader=bool(loaded.settings.broker_url or again or group))


def _introduce(tx: Tx, stored: App, job: str) -> None:
    name = stored._names.stored(job)
    jobs.introduce(tx, {name: stored.definitions()[name]})
