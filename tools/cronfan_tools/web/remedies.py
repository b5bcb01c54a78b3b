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
        case "retry" if period is not None:
            return [action("Retry", "retry", period=period), action("Dismiss", "dismiss", period=period)]
        case "retry" if problem.kind is Kind.DEAD_ITEMS:
            return [page("See the errors", "dead", job=job), action("Retry all", "retry", all="yes")]
        case "retry" if problem.kind is Kind.BLOCKED_GROUP:
            return [page("See the errors", "dead", job=job)]
        case "redo":
            stale = "yes" if rest[-1] == "--stale" else None
            return [action("Redo", "redo", period=period, stale=stale), action("Dismiss", "dismiss", period=period)]
        case "resume":
            return [action("Resume", "resume")]
        case "items":
            return [page("See the items", "jobs", job, "items", state=rest[-1])]
        case "runs" | "retry":
            return [page("See the runs", "jobs", job)]
        case "inbox":
            return [page("See the rows", "inbox")]
    return []
