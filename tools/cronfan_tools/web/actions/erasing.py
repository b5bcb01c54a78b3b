"""Removing a customer's data."""

from cronfan.admin import erasing, reports
from cronfan.admin.reports import Selection
from cronfan_tools.web.actions.confirming import Proposal
from cronfan_tools.web.actions.steering import ticked_ids
from cronfan_tools.web.visit import Visit
from cronfan_tools.wording import counted


def erase(visit: Visit) -> Proposal:
    key, group = visit.query("key"), visit.query("group")
    keys = tuple((visit.query("keys") or "").split("\n")) if visit.query("keys") else (key,) if key else ()
    if ids := ticked_ids(visit):
        keys = tuple(sorted({item.key for item in reports.items(visit.app, Selection(visit.job_name, ids=ids))}))
    chosen = Selection(visit.job_name, key=keys or None, group=group)
    seen = erasing.erase(visit.app, chosen, dry_run=True)

    def carry_out() -> str:
        done = erasing.erase(visit.app, chosen, by=visit.actor)
        return f"Erased {counted(done.items + sum(done.followers.values()), 'item')}."

    counts = {chosen.job: seen.items, **seen.followers}
    effects = [
        *(
            f"{job} loses the payloads, results and errors of {counted(count, 'item')}."
            for job, count in counts.items()
        ),
        *([f"The run-time schedule {seen.schedule} is removed."] if seen.schedule else []),
        "Unfinished ones are cancelled. Keys and outcomes stay, and none of them can be retried or redone.",
        "This covers every period, and cannot be undone.",
    ]
    whose = f"the key {keys[0]}" if len(keys) == 1 else counted(len(keys), "key") if keys else f"the group {group}"
    question = f"Erase the data of {whose}?"
    effects += [f"The keys are {', '.join(keys)}."] if len(keys) > 1 else []
    home = visit.url("jobs", chosen.job, "items", key=key, group=group)
    button = "Erase" if any(counts.values()) or seen.schedule else None
    return Proposal(question, effects, button, carry_out, home, danger=True)
