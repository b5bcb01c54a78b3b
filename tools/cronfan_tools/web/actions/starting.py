"""Making runs by hand."""

from datetime import datetime

from starlette.responses import Response

from cronfan.admin import controls
from cronfan.errors import InvalidItem, UsageError
from cronfan.model.schedules import load_zone
from cronfan_tools.dates import parse_moment
from cronfan_tools.web.actions.confirming import Proposal
from cronfan_tools.web.visit import Visit
from cronfan_tools.wording import counted, listed


def run_now(visit: Visit) -> Proposal | Response:
    job, extra = visit.job, visit.query("extra") is not None
    if "period" not in visit.request.query_params or visit.query("edit"):
        return visit.page("start", job=job, errors={})
    try:
        period, exists = controls.period_to_run(visit.app, job.name, visit.period)
    except (UsageError, InvalidItem) as error:
        return visit.page("start", 400, job=job, errors={"period": str(error)})
    if visit.query("period") is None:
        # The default moves with time, so the preview's address names the period.
        return visit.redirect(visit.with_query(period=period))

    early = controls.too_early(visit.app, job.name, period)

    def carry_out() -> str:
        started = controls.run(visit.app, job.name, period, extra=extra, force=bool(early), by=visit.actor)
        return f"Created the run for {started.period}." if started.created else f"{period} has its run already."

    choices, home = [("Choose another period", visit.with_query(edit="yes", extra=None))], visit.url("jobs", job.name)
    if exists and not extra:
        choices.append(("Make an extra run", visit.with_query(extra="yes")))
        return Proposal(
            f"{period} has its run already", ["A period runs once."], None, carry_out, home, choices=choices
        )
    effects = ["Its items are handled as soon as it starts, and the jobs that follow this one get the period too."]
    if extra:
        effects.insert(0, "Every item is handled again, under a new idempotency key. This can charge or mail twice.")
    effects += [early] if early else []
    effects += ["The job is paused, so the run waits until it is resumed."] if job.paused else []
    question = f"Run {job.name} for {period}{' once more' if extra else ''}?"
    return Proposal(question, effects, "Run once more" if extra else "Run now", carry_out, home, extra, choices)


def backfill(visit: Visit) -> Proposal | Response:
    job, bounds, errors = visit.job, list[datetime](), {}
    if visit.query("edit") or (visit.request.method == "GET" and not (visit.query("from") or visit.query("to"))):
        return visit.page("backfill", job=job, errors={})
    for name in ("from", "to"):
        try:
            if (typed := visit.query(name)) is None:
                raise UsageError("A backfill needs both a start and an end")
            bounds.append(parse_moment(typed, load_zone(job.timezone), visit.now))
        except UsageError as error:
            errors[name] = str(error)
    if not errors and bounds[0] > visit.now:
        errors["from"] = "That is in the future, and a backfill makes runs for past times only"
    try:
        seen = None if errors else controls.backfill(visit.app, job.name, *bounds, dry_run=True)
    except UsageError as error:
        seen, errors = None, {"to": str(error)}
    if seen is None:
        return visit.page("backfill", 400, job=job, errors=errors)

    def carry_out() -> str:
        done = controls.backfill(visit.app, job.name, *bounds, by=visit.actor)
        return f"Created {counted(len(done.created), 'run')}."

    effects = [f"They are for {listed(seen.created)}."] if seen.created else []
    if seen.existing:
        effects.append(f"Not repeated: {counted(len(seen.existing), 'existing run')}.")
    runs = counted(len(seen.created), "run")
    return Proposal(
        f"{runs} to create",
        effects or ["The schedule has no past time in this range."],
        f"Create {runs}" if seen.created else None,
        carry_out,
        visit.url("jobs", job.name),
        choices=[("Change the dates", visit.with_query(edit="yes"))],
        remark=f"From {visit.local(bounds[0], job.name)} up to {visit.local(bounds[1], job.name)}.",
    )
