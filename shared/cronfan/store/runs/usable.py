"""`Lifecycle.usable`, in SQL."""

from typing import Any

from cronfan.model.run_states import Phase, RunState


def is_usable(columns: Any) -> Any:
    """Whether a run lets its `after` followers and its readers go on. Takes the columns of runs, or of an alias."""
    is_tolerated = (columns.state == RunState.FAILED) & columns.tolerated
    return (columns.phase != Phase.OPEN) & ((columns.state == RunState.SUCCEEDED) | is_tolerated)
