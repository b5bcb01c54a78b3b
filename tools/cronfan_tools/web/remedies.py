"""The buttons beside a problem. The first leads to the page that does what the problem's command does."""

from collections.abc import Callable
from typing import NamedTuple

from cronfan.model.problems import Kind, Problem


class Remedy(NamedTuple):
    label: str
    url: str
    changes: bool = True


def of_problem(problem: Problem, url: Callable[..., str], back: str) -> list[Remedy]:
    """Empty if a process must be started, which the dashboard cannot do."""
    _, command, *rest = problem.fix.split(" ")
    # The command may name another job: the one that this one waits for.
    job, period = rest[0].strip("'") if rest else "", problem.period

    def action(label: str, name: str, **query: object) -> Remedy:
        return Remedy(f"{label}…", url("jobs", job, name, **query, back=back))

    def page(label: str, *path: str, **query: object) -> Remedy:
        return Remedy(label, url(*path, **query), changes=False)

    match command:
        case "retry" | "run" | "backfill" | "resume" if problem.kind is Kind.NEEDS_APPROVAL:
            # The command mends a day of the job that this one waits for, and the message names the other way out.
            own = problem.message.rpartition("cronfan approve ")[2].split(" ")[0]
            day = {"period": rest[2]} if command in ("retry", "run") else {}
            state = {"state": "cancelled"} if rest[-1] == "cancelled" else {}
            mend = action(f"{command.capitalize()} {job}", "start" if command == "run" else command, **day, **state)
            return [mend, Remedy("Approve…", url("jobs", own, "approve", period=period, back=back))]
        case "retry" if problem.kind is Kind.MISMATCH:
            refresh = action("Refresh", "retry", period=period, refresh="yes", all=None if period else "yes")
            return [refresh, action("Approve", "approve", period=period)]
        case "items" if problem.kind is Kind.MISMATCH:
            queued = page("See the items", "jobs", job, "items", period=period, state="queued")
            return [queued, action("Approve", "approve", period=period)]
        case "retry" if problem.kind is Kind.STALLED:
            resume = action("Retry", "retry", period=period, state="cancelled")
            return [resume, action("Dismiss", "dismiss", period=period)]
        case "run":
            return [action("Run", "start", period=period)]
        case "dismiss" | "cancel" if problem.kind in (Kind.STALLED, Kind.STALE):
            return [action(command.capitalize(), command, period=period)]
        case "retry" if period is not None:
            return [action("Retry", "retry", period=period), action("Dismiss", "dismiss", period=period)]
        case "retry" if problem.kind is Kind.DEAD_ITEMS:
            return [page("See the errors", "dead", job=job), action("Retry all", "retry", all="yes")]
        case "retry" if problem.kind is Kind.BLOCKED_GROUP:
            return [page("See the errors", "dead", job=job)]
        case "redo" if problem.kind is Kind.MISMATCH:
            return [page("See the errors", "dead")]
        case "redo":
            flags = {flag: "yes" for flag in ("stale", "refresh") if rest[-1] == f"--{flag}"}
            return [action("Redo", "redo", period=period, **flags), action("Dismiss", "dismiss", period=period)]
        case "approve":
            decline = "dismiss" if "cronfan dismiss" in problem.message else "cancel"
            declining = [action("Decline", decline, period=period)] if period else []
            return [action("Approve", "approve", period=period), *declining]
        case "dismiss":
            return [action("Dismiss", "dismiss")]
        case "resume":
            return [action("Resume", "resume")]
        case "items" if rest[-2] == "--id":
            return [page("See the item", "items", rest[-1])]
        case "items" if problem.kind is Kind.OVERDUE:
            return [page("See the runs", "jobs", job)]
        case "items":
            return [page("See the items", "jobs", job, "items", state=rest[-1])]
        case "runs" | "retry":
            return [page("See the runs", "jobs", job)]
        case "inbox":
            return [page("See the rows", "inbox")]
    return []
