"""Lists of items as files."""

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from cronfan.admin.reports import Selection
from cronfan.model.item_states import ItemState
from cronfan_tools import export
from cronfan_tools.web import keys
from cronfan_tools.web.visit import Visit


def items_as_csv(visit: Visit) -> Response:
    """With the filters of the list's page."""
    state, typed = visit.query("state"), visit.query("key")
    if state is not None and state not in list(ItemState):
        raise HTTPException(400, f"An item's state is one of: {', '.join(ItemState)}.")
    wanted = tuple(filter(None, keys.readings(typed))) or None
    chosen = Selection(
        visit.job_name, visit.period, wanted, group=visit.query("group"), like=visit.whole_number("like")
    )
    chunks = export.as_csv(visit.app, chosen, ItemState(state) if state else None)
    # The job exists, so its name is safe in a header.
    headers = {"Content-Disposition": f'attachment; filename="{chosen.job.replace(":", "-")}.csv"'}
    return StreamingResponse(chunks, headers=headers, media_type="text/csv")
