"""What operators can change. Each action proposes something, and `confirming` shows it or carries it out."""

from cronfan_tools.web.actions import amending, starting, steering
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
    "/jobs/{job}/dismiss": amending.dismiss,
    "/inbox/retry": amending.retry_rejected,
    "/inbox/discard": amending.discard_rejected,
}
"""By address."""
