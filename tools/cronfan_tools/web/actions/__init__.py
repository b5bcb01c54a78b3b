"""What operators can change. Each action proposes something, and `confirming` shows it or carries it out."""

from cronfan_tools.web.actions import amending, approving, erasing, starting, steering
from cronfan_tools.web.actions.confirming import Action

ACTIONS: dict[str, Action] = {
    "/jobs/{job}/pause": steering.pause,
    "/jobs/{job}/resume": steering.resume,
    "/jobs/{job}/retry": steering.retry,
    "/jobs/{job}/cancel": steering.cancel,
    "/jobs/{job}/start": starting.run_now,
    "/jobs/{job}/backfill": starting.backfill,
    "/jobs/{job}/redo": amending.redo,
    "/jobs/{job}/rescan": amending.rescan,
    "/jobs/{job}/approve": approving.approve,
    "/jobs/{job}/dismiss": amending.dismiss,
    "/jobs/{job}/erase": erasing.erase,
    "/inbox/retry": amending.retry_rejected,
    "/inbox/discard": amending.discard_rejected,
}
"""By address."""
