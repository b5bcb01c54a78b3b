"""Why a queued item has not started."""

from collections.abc import Mapping
from datetime import datetime

from cronfan.admin.status import JobStatus
from cronfan.model.definition import Definition
from cronfan.model.problems import Kind, Problem
from cronfan.store.items.query import StoredItem
from cronfan_tools.web.wording import relative

_STOPPED = {
    Kind.PAUSED: "The job is paused.",
    Kind.HELD: "The job is held through its provider's outage.",
    Kind.MISMATCH: "Some of the job's work waits for a worker whose code fits; its page says why.",
    Kind.NO_WORKER: "No worker takes this job.",
}


def why_waiting(
    item: StoredItem,
    jobs: Mapping[str, JobStatus],
    of_system: list[Problem],
    definitions: Mapping[str, Definition],
    now: datetime,
) -> str:
    kinds = {problem.kind for problem in (*of_system, *(jobs[item.job].problems if item.job in jobs else ()))}
    definition = definitions.get(item.job, Definition())
    if reason := next((words for kind, words in _STOPPED.items() if kind in kinds), None):
        return reason
    if item.waiting_for is not None:
        return f"It waits for {item.waiting_for}."
    if item.due_at > now:
        return f"{'Its next attempt' if item.attempts else 'It'} is due {relative(item.due_at, now)}."
    if Kind.NO_LEADER in kinds:
        return "No scheduler leads."
    if item.group is not None and definition.per_group:
        blocked = " Some groups wait behind a dead item." if Kind.BLOCKED_GROUP in kinds else ""
        return f"It waits for its turn in the group {item.group}.{blocked}"
    if definition.limited:
        return (
            f"It waits for its turn under {f'the limit {definition.limit.name}' if definition.limit else 'its limit'}."
        )
    return "The job is stalled; its page says why." if Kind.STALLED in kinds else "It waits for a free thread."
