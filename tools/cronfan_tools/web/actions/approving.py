"""The approval page: what has run so far, and the button that lets the rest go on."""

from cronfan.admin import approving
from cronfan.model.problems import Kind
from cronfan_tools import review_text
from cronfan_tools.web.actions.confirming import Proposal
from cronfan_tools.web.visit import Visit


def approve(visit: Visit) -> Proposal:
    job, period = visit.job, visit.period
    found = approving.preview(visit.app, job.name, period)
    unfit = [each.message for each in job.problems if each.kind is Kind.MISMATCH and period in (None, each.period)]

    def carry_out() -> str:
        done = approving.approve(visit.app, job.name, period, by=visit.actor)
        return "Approved." if done.periods or done.items else "There was nothing to approve."

    return Proposal(
        f"Approve {period or 'all that waits'} of {job.name}?",
        [*(review.reason for review in found.reviews), *unfit],
        "Approve" if found.periods or found.items else None,
        carry_out,
        visit.url("jobs", job.name, "run", period=period) if period else visit.url("jobs", job.name),
        danger=True,
        template="approve",
        details={"reviews": found.reviews, "figures": review_text},
        # The job's own totals are what is approved. Its followers may still be at work.
        confirmed=repr([stage.totals for review in found.reviews for stage in review.stages[:1]]),
    )
